import type { Type } from '@nestjs/common';
import {
  type OutboxMessage,
  OutboxSubscriber,
  type OutboxSubscriberOptions,
} from '../../../lib/index.js';
import { until } from '../../launcher/until.js';

export const TOPIC = 'order.placed';
export const NAME = 'worker';

export type Definition = Partial<OutboxSubscriberOptions> & { topics?: string | string[] };

export interface Subscribing {
  readonly provider: Type;
}

/** A provider whose handler is `method`, with nothing in between. */
export function subscribe(
  { topics = TOPIC, ...options }: Definition,
  method: (payload: never, message: never) => unknown,
): Subscribing {
  class TestSubscriber {
    @OutboxSubscriber(topics, { name: NAME, ...options })
    handle(payload: unknown, message: unknown): unknown {
      return method(payload as never, message as never);
    }
  }
  return { provider: TestSubscriber };
}

export interface Run<Payload> {
  readonly payload: Payload;
  readonly message: OutboxMessage;
  /** By `Date.now()`, the clock that the local server reads too. */
  readonly startedAt: number;
}

/** A subscriber that notes its runs. Given to several apps, it notes those of all of them. */
export class Recorder<Payload> implements Subscribing {
  readonly provider: Type;
  readonly runs: Run<Payload>[] = [];
  /** The payloads of the runs that succeeded, in the order in which they ended. */
  readonly handled: Payload[] = [];
  /** The runs that began while another of their key was under way. */
  readonly overlaps: Run<Payload>[] = [];
  peak = 0;
  private readonly running = new Set<Run<Payload>>();

  constructor(definition: Definition, handle?: Handle<Payload>) {
    this.provider = subscribe(definition, async (payload: Payload, message: OutboxMessage) => {
      const run = this.begin(payload, message);
      try {
        await handle?.(payload, message, this.runs.length);
        this.handled.push(payload);
      } finally {
        this.running.delete(run);
      }
    }).provider;
  }

  /** The payloads of all runs, in the order in which they began. */
  get started(): Payload[] {
    return this.runs.map((run) => run.payload);
  }

  get attempts(): number[] {
    return this.runs.map((run) => run.message.attempt);
  }

  /** Waits for the nth run to begin, counted from 1. */
  run(nth = 1): Promise<Run<Payload>> {
    return until(() => this.runs[nth - 1]);
  }

  async untilHandled(payload: Payload): Promise<void> {
    await until(() => this.handled.includes(payload));
  }

  private begin(payload: Payload, message: OutboxMessage): Run<Payload> {
    const run = { payload, message, startedAt: Date.now() };
    if (message.key && [...this.running].some((other) => other.message.key === message.key)) {
      this.overlaps.push(run);
    }
    this.runs.push(run);
    this.peak = Math.max(this.peak, this.running.add(run).size);
    return run;
  }
}

/** `nth` counts the recorder's runs, from 1. */
type Handle<Payload> = (payload: Payload, message: OutboxMessage, nth: number) => unknown;

export function record<Payload = unknown>(
  definition: Definition = {},
  handle?: Handle<Payload>,
): Recorder<Payload> {
  return new Recorder(definition, handle);
}

export function fail(error: unknown = new Error('The handler failed')): never {
  throw error;
}
