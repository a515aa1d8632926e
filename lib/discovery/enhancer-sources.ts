import { type InjectionToken, Scope, type Type } from '@nestjs/common';
import {
  PARAMTYPES_METADATA,
  PROPERTY_DEPS_METADATA,
  SCOPE_OPTIONS_METADATA,
  SELF_DECLARED_DEPS_METADATA,
} from '@nestjs/common/constants.js';
import type { ModuleRef } from '@nestjs/core';
import { moduleRefOf, type NestModule, type Source, sourceOf } from './subscriber-host.js';

/** Where a guard, interceptor or pipe comes from, given as an instance or as a class. */
export function enhancerSource<T extends object>(
  enhancer: T | Type<T>,
  module: NestModule,
): Source<T> {
  if (typeof enhancer !== 'function') return { scoped: false, get: () => enhancer };
  const wrapper = module.injectables.get(enhancer) ?? module.providers.get(enhancer);
  if (wrapper) return sourceOf(wrapper, module);

  // Nest does not build the enhancers of a custom provider. Skipping them would leave it unguarded.
  const moduleRef = moduleRefOf(module);
  if (needsContext(enhancer, moduleRef)) {
    return { scoped: true, get: (context) => moduleRef.create(enhancer, context) };
  }
  let instance: Promise<T> | undefined;
  return { scoped: false, get: () => (instance ??= moduleRef.create(enhancer)) };
}

function needsContext(type: Type, moduleRef: ModuleRef): boolean {
  const read = <T>(key: string): T[] => Reflect.getMetadata(key, type) ?? [];
  const dependencies = [
    ...read<InjectionToken>(PARAMTYPES_METADATA),
    ...read<{ param: InjectionToken }>(SELF_DECLARED_DEPS_METADATA).map(({ param }) => param),
    ...read<{ type: InjectionToken }>(PROPERTY_DEPS_METADATA).map((property) => property.type),
  ];
  return (
    Reflect.getMetadata(SCOPE_OPTIONS_METADATA, type)?.scope === Scope.REQUEST ||
    dependencies.some((token) => isRequestScoped(token, moduleRef))
  );
}

function isRequestScoped(token: InjectionToken, moduleRef: ModuleRef): boolean {
  try {
    return moduleRef.introspect(token as Type).scope === Scope.REQUEST;
  } catch {
    // Nothing provides it: it is optional, or a parameter's type where @Inject names the token.
    return false;
  }
}
