import { OutboxError } from '../errors.js';
import { type Duration, MAX_DELAY_MS } from '../options/duration.js';
import { duration, options, parseOptions } from '../options/validation.js';

/** Throw it from a handler to dead-letter the message at once. */
export class RejectMessage extends OutboxError {
  static override readonly brand: string = 'RejectMessage';

  constructor(reason: string = 'Rejected by its handler', errorOptions?: ErrorOptions) {
    super(reason, errorOptions);
  }
}

const retryLaterSchema = options({ delay: duration(0, MAX_DELAY_MS) });

/** Throw it from a handler to postpone the message without spending an attempt. */
export class RetryLater extends OutboxError {
  static override readonly brand: string = 'RetryLater';
  readonly delayMs: number;

  constructor(delay: Duration) {
    const delayMs = parseOptions('RetryLater', retryLaterSchema, { delay }).delay;
    super(`Postponed by ${delayMs} ms`);
    this.delayMs = delayMs;
  }
}

/** The handler ran past its `timeout`. It is also the reason of the aborted `message.signal`. */
export class HandlerTimeoutError extends OutboxError {
  static override readonly brand: string = 'HandlerTimeoutError';
}

/** The payload does not match the subscriber's schema. */
export class InvalidPayloadError extends OutboxError {
  static override readonly brand: string = 'InvalidPayloadError';
}
