import { Injectable, type Type } from '@nestjs/common';
import {
  type OutboxMessage,
  OutboxSubscriber,
  type OutboxSubscriberOptions,
} from '../../lib/index.js';

/** A provider whose one subscriber calls `handle`. It is named after its topic unless told otherwise. */
export function subscriber(
  topic: string,
  handle: (payload: unknown, message: OutboxMessage) => unknown,
  options: Partial<OutboxSubscriberOptions> = {},
): Type {
  @Injectable()
  class Subscriber {
    @OutboxSubscriber(topic, { name: topic, ...options })
    handle(payload: unknown, message: OutboxMessage): unknown {
      return handle(payload, message);
    }
  }
  return Subscriber;
}
