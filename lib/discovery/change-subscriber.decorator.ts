import { applyDecorators, Injectable, SetMetadata } from '@nestjs/common';
import type { ChangeSubscriberOptions } from '../changes/member-options.js';
import { subscriberClassNames } from './subscriber-metadata.js';

export const CHANGE_SUBSCRIBER = Symbol.for('nestjs-pg-outbox:change-subscriber');

/** Makes a provider that implements `ChangeHandler` a member of the app's change stream. */
export function ChangeSubscriber(options: ChangeSubscriberOptions): ClassDecorator {
  const record: ClassDecorator = (type) => void subscriberClassNames.add(type.name);
  return applyDecorators(Injectable(), SetMetadata(CHANGE_SUBSCRIBER, { options }), record);
}
