import type { ExecutionContext, Type } from '@nestjs/common';

/**
 * What guards and interceptors see. As in a microservice, the payload is the data and the message
 * is the context. Code written for HTTP gets the message as its request, like `REQUEST`, so it
 * never takes a payload's `headers` or `user` for the real ones.
 */
export function createExecutionContext(
  type: Type,
  handler: Function,
  args: [payload: unknown, message: unknown],
): ExecutionContext {
  const payload = <T>(): T => args[0] as T;
  const message = <T>(): T => args[1] as T;
  const nothing = <T>(): T => undefined as T;
  return {
    getType: <T>() => 'outbox' as T,
    getClass: () => type,
    getHandler: () => handler,
    getArgs: <T>() => args as T,
    getArgByIndex: <T>(index: number) => args[index] as T,
    switchToRpc: () => ({ getData: payload, getContext: message }),
    switchToHttp: () => ({ getRequest: message, getResponse: nothing, getNext: nothing }),
    switchToWs: () => ({ getData: payload, getClient: nothing, getPattern: nothing }),
  };
}
