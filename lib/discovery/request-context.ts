import { type ContextId, ContextIdFactory } from '@nestjs/core';
import { REQUEST_CONTEXT_ID } from '@nestjs/core/router/request/request-constants.js';
import { moduleRefOf, type SubscriberHost } from './subscriber-host.js';

/**
 * Gives a function that opens a fresh context with the message as its REQUEST. `used` are the
 * handler's own enhancers.
 */
export function contextOpener(
  host: SubscriberHost,
  used: readonly unknown[],
): (message: object) => ContextId {
  const moduleRef = moduleRefOf(host.module);
  // With a class, Nest builds the scoped enhancers of all its routes and of the whole app. Those
  // expect an HTTP request and may throw on a message, so they are marked as already built.
  const own = new Set(used.map((enhancer) => host.module.injectables.get(enhancer as Function)));
  const foreign = (host.wrapper.getEnhancersMetadata() ?? []).filter(
    (enhancer) => !enhancer.isDependencyTreeStatic() && !own.has(enhancer),
  );
  return (message) => {
    const contextId = ContextIdFactory.create();
    // This is how `ContextIdFactory.getByRequest` finds the context again.
    Reflect.defineProperty(message, REQUEST_CONTEXT_ID, { value: contextId, configurable: true });
    moduleRef.registerRequestByContextId(message, contextId);
    for (const enhancer of foreign) {
      enhancer.setInstanceByContextId(
        contextId,
        { instance: null, isResolved: true },
        host.wrapper.id,
      );
    }
    return contextId;
  };
}
