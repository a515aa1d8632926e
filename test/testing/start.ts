import type { Provider } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  type OutboxMessage,
  type OutboxModuleOptions,
  OutboxService,
  OutboxSubscriber,
  type OutboxSubscriberOptions,
} from '../../lib/index.js';
import { OutboxTestingModule } from '../../lib/testing/index.js';

export async function start(providers: Provider[] = [], options?: OutboxModuleOptions) {
  const imports = [OutboxTestingModule.forRoot(options)];
  const module = await Test.createTestingModule({ imports, providers }).compile();
  module.useLogger(false);
  const outbox = module.get(OutboxService);
  const publish: OutboxService['publish'] = (topic, payload, given) =>
    outbox.publish(topic, payload, { standalone: true, ...given });
  return { module, outbox, publish, testing: module.get(OutboxTestingModule) };
}

/** A provider that subscribes `handle` to the topic `job`. */
export function subscriber<Payload, Message = OutboxMessage>(
  options: OutboxSubscriberOptions,
  handle: (payload: Payload, message: Message) => unknown,
): Provider {
  class Subscriber {
    @OutboxSubscriber('job', options)
    handle(payload: unknown, message: unknown) {
      return handle(payload as Payload, message as Message);
    }
  }
  return Subscriber;
}
