import type { ArgumentMetadata, ExecutionContext, PipeTransform, Type } from '@nestjs/common';
import { PARAMTYPES_METADATA, ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { InvalidOptionsError } from '../errors.js';
import type { SubscriberHost } from './subscriber-host.js';

export type Pipe = PipeTransform | Type<PipeTransform>;

/** A parameter of a handler whose value is computed or piped. The others keep their position's value. */
export interface HandlerParameter {
  readonly index: number;
  readonly metadata: ArgumentMetadata;
  readonly pipes: readonly Pipe[];
  readonly extract: (context: ExecutionContext) => unknown;
}

/** What Nest's parameter decorators store, under the key `<kind>:<index>`. */
interface Decoration {
  index: number;
  data?: string;
  pipes?: Pipe[];
  schema?: unknown;
  factory?: (data: unknown, context: ExecutionContext) => unknown;
}

/** The kind of both `@Body()` and the `@Payload()` of microservices. */
const PAYLOAD_KIND = '3:';

/** `pipes` are those of the class and method. As in a route, they reach every decorated parameter. */
export function handlerParameters(
  owner: string,
  host: SubscriberHost,
  name: string | symbol,
  pipes: readonly Pipe[],
): HandlerParameter[] {
  const types: Type[] = Reflect.getMetadata(PARAMTYPES_METADATA, host.shape, name) ?? [];
  const decorations: [string, Decoration][] = Object.entries(
    Reflect.getMetadata(ROUTE_ARGS_METADATA, host.type, name) ?? {},
  );
  if (pipes.length > 0 && !decorations.some(([, { index }]) => index === 0)) {
    decorations.push([PAYLOAD_KIND, { index: 0 }]);
  }
  return decorations.map(([key, { index, data, schema, factory, pipes: own = [] }]) => {
    if (!factory && !key.startsWith(PAYLOAD_KIND)) {
      throw new InvalidOptionsError(
        `${owner}: the decorator of parameter ${index + 1} has no meaning for a message. ` +
          'A handler gets (payload, message), and may use decorators from createParamDecorator.',
      );
    }
    const metadata = { type: factory ? 'custom' : 'body', metatype: types[index], data, schema };
    return {
      index,
      metadata: metadata as ArgumentMetadata,
      pipes: [...pipes, ...own],
      extract: (context) => (factory ?? payloadOrField)(data, context),
    };
  });
}

function payloadOrField(field: unknown, context: ExecutionContext): unknown {
  const payload = context.getArgByIndex<Record<string, unknown> | null>(0);
  return typeof field === 'string' ? payload?.[field] : payload;
}
