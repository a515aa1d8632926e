import { AsyncResource } from 'node:async_hooks';
import type { Handler } from '../handling/handler.js';
import type { Outcome } from '../handling/outcome.js';
import type { SubscriberSettings } from '../options/subscriber-options.js';
import type { Holdings } from './holdings.js';
import type { LeasedDelivery } from './lease.js';

/** Handlers that never wait would otherwise keep the event loop, and so lease renewals, from running. */
const TIME_SLICE_MS = 10;

export interface WorkerSignals {
  currentGeneration(): number;
  /** The next message's lease has to be confirmed first. It stays in the buffer. */
  unconfirmed(): void;
  finished(durationMs: number): void;
}

/** Starts buffered messages, up to the subscriber's concurrency. */
export class Workers {
  private sliceEndsAt = 0;
  private scheduled = false;
  /** Made at start-up, so handlers never inherit the async context of whatever woke them. */
  private readonly context = new AsyncResource('OutboxWorkers');

  constructor(
    private readonly settings: SubscriberSettings,
    private readonly handler: Handler,
    private readonly holdings: Holdings,
    private readonly signals: WorkerSignals,
  ) {}

  start(): void {
    const now = performance.now();
    this.sliceEndsAt = now + TIME_SLICE_MS;
    this.context.runInAsyncScope(() => this.fill(now));
  }

  /** After the event loop has had its turn. */
  private startSoon(): void {
    if (this.scheduled) return;
    this.scheduled = true;
    setImmediate(() => {
      this.scheduled = false;
      this.start();
    });
  }

  private fill(since: number): void {
    for (
      let now = since;
      this.holdings.busyWorkers < this.settings.concurrency;
      now = performance.now()
    ) {
      if (!this.holdings.buffer.peek()) return;
      if (now > this.sliceEndsAt) return this.startSoon();
      const deliveries = this.take(now);
      if (deliveries.length === 0) return this.signals.unconfirmed();
      this.run(deliveries, now);
    }
  }

  private take(now: number): LeasedDelivery[] {
    const { buffer } = this.holdings;
    const generation = this.signals.currentGeneration();
    const size = this.settings.batch?.size ?? 1;
    const taken: LeasedDelivery[] = [];
    while (taken.length < size) {
      const next = buffer.peek();
      if (!next || next.lease.generation !== generation || now >= next.lease.validUntil) break;
      buffer.shift();
      this.holdings.start(next, generation);
      taken.push(next);
    }
    return taken;
  }

  private run(deliveries: readonly LeasedDelivery[], startedAt: number): void {
    this.holdings.busyWorkers++;
    void this.handler.run(deliveries).then((outcomes) => {
      const now = performance.now();
      this.holdings.busyWorkers--;
      deliveries.forEach((delivery, index) =>
        this.holdings.finish(delivery, outcomes[index] as Outcome, now - startedAt),
      );
      this.signals.finished(now - startedAt);
      this.context.runInAsyncScope(() => this.fill(now));
    });
  }
}
