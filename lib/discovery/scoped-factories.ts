import { InvalidOptionsError } from '../errors.js';
import { isScoped, shapeOf, type Wrapper } from './subscriber-host.js';
import { subscriberClassNames, prototypeOf } from './subscriber-metadata.js';

/** `new Name`, `new module.Name`, `Name.create(` or `module.Name.create(`. */
const BUILDS = /\bnew\s+(?:[\w$]+\.)*([\w$]+)|([\w$]+)\.[\w$]+\(/g;

/**
 * Nothing says what a scoped factory makes until it runs, and it may need a real request to run.
 * An app may also import a subscriber that it does not provide, so that alone is no fault. What is
 * refused is a factory whose own code builds a subscriber that no provider accounts for.
 */
export function refuseHiddenSubscribers(wrappers: readonly Wrapper[]): void {
  for (const factory of wrappers) {
    if (!factory.isFactory || !isScoped(factory)) continue;
    for (const [, constructed, called] of String(factory.metatype).matchAll(BUILDS)) {
      const name = (constructed ?? called)!;
      if (!subscriberClassNames.has(name) || wrappers.some((each) => provides(each, name)))
        continue;
      throw new InvalidOptionsError(
        `${name} is a subscriber, but would get nothing: the request-scoped or transient factory ` +
          `of "${String(factory.name)}" in ${factory.host?.name} hides it at start-up. Give the factory ` +
          `"provide: ${name}", and keep the old token as an alias with "useExisting: ${name}".`,
      );
    }
  }
}

function provides(wrapper: Wrapper, className: string): boolean {
  const shape = shapeOf(wrapper);
  if (typeof shape !== 'object' || shape === null) return false;
  const first = isScoped(wrapper) ? shape : prototypeOf(shape);
  for (let prototype = first; prototype; prototype = prototypeOf(prototype)) {
    if (prototype.constructor?.name === className) return true;
  }
  return false;
}
