import type { OutboxSubscriberOptions } from '../options/subscriber-options.js';
import type { Topic } from '../topic.js';

export type AnyTopic = string | Topic<unknown, unknown>;

/** The arguments of one `@OutboxSubscriber`, not yet validated. */
export interface SubscriberMetadata {
  readonly topics: AnyTopic | readonly AnyTopic[];
  readonly options: OutboxSubscriberOptions;
}

export interface SubscriberMethod {
  readonly name: string | symbol;
  /** The prototype on which the method was decorated. */
  readonly declaredBy: object;
  readonly subscribers: readonly SubscriberMetadata[];
}

const SUBSCRIBERS = Symbol.for('nestjs-pg-outbox:subscribers');

const CLASS_NAMES = Symbol.for('nestjs-pg-outbox:subscriber-class-names');

/** Of every decorated class that has been loaded, whether or not the app provides it. */
export const subscriberClassNames = ((globalThis as { [CLASS_NAMES]?: Set<string> })[
  CLASS_NAMES
] ??= new Set<string>());

type Declarations = Map<string | symbol, SubscriberMetadata[]>;

/** Kept by method name, not on the function, which another decorator may replace. */
export function addSubscriberMetadata(
  prototype: object,
  name: string | symbol,
  metadata: SubscriberMetadata,
): void {
  const declarations: Declarations = Reflect.getOwnMetadata(SUBSCRIBERS, prototype) ?? new Map();
  // Decorators are applied from the bottom up.
  declarations.set(name, [metadata, ...(declarations.get(name) ?? [])]);
  Reflect.defineMetadata(SUBSCRIBERS, declarations, prototype);
  subscriberClassNames.add(prototype.constructor.name);
}

/** An object's subscriber methods, inherited ones included. A subclass's decorators replace its parent's. */
export function subscriberMethodsOf(target: object): SubscriberMethod[] {
  const methods = new Map<string | symbol, SubscriberMethod>();
  for (let owner: object | null = target; owner; owner = prototypeOf(owner)) {
    const declarations: Declarations | undefined = Reflect.getOwnMetadata(SUBSCRIBERS, owner);
    for (const [name, subscribers] of declarations ?? []) {
      if (!methods.has(name)) methods.set(name, { name, declaredBy: owner, subscribers });
    }
  }
  return [...methods.values()];
}

/** Some providers are proxies that throw when they are touched outside a request. */
export function prototypeOf(target: object): object | null {
  try {
    return Reflect.getPrototypeOf(target);
  } catch {
    return null;
  }
}
