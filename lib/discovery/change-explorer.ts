import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import { defineMember, type MemberDefinition } from '../changes/member-options.js';
import { InvalidOptionsError } from '../errors.js';
import { CHANGE_SUBSCRIBER } from './change-subscriber.decorator.js';
import { isScoped, shapeOf } from './subscriber-host.js';

/** Finds the app's change subscribers. It needs no database. */
@Injectable()
export class ChangeExplorer {
  constructor(@Inject(DiscoveryService) private readonly discovery: DiscoveryService) {}

  explore(): MemberDefinition[] {
    const members = new Map<string, { type: Function; definition: MemberDefinition }>();
    for (const wrapper of [...this.discovery.getProviders(), ...this.discovery.getControllers()]) {
      if (wrapper.isAlias) continue;
      const type = (shapeOf(wrapper) as object | undefined)?.constructor;
      const metadata = type && Reflect.getMetadata(CHANGE_SUBSCRIBER, type);
      if (!type || !metadata) continue;

      const owner = `@ChangeSubscriber on ${type.name}`;
      if (isScoped(wrapper)) {
        throw new InvalidOptionsError(
          `${owner}: it keeps one copy in step, so it and its dependencies need the default scope`,
        );
      }
      const definition = defineMember(owner, metadata.options, wrapper.instance);
      const rival = members.get(definition.name);
      if (rival && rival.definition.handler !== definition.handler) {
        throw new InvalidOptionsError(
          rival.type === type
            ? `${owner}: it is a provider of two modules, and only one instance can get its changes`
            : `${owner}: ${rival.type.name} already has the name "${definition.name}"`,
        );
      }
      members.set(definition.name, { type, definition });
    }
    return [...members.values()].map(({ definition }) => definition);
  }
}
