import { defer, map, type Observable, tap } from 'rxjs';
import type { OutboxEvents } from '../events/outbox-events.js';
import type { SubscriberSettings } from '../options/subscriber-options.js';
import type { Database } from '../postgres/database.js';
import type { Sql } from '../postgres/sql.js';
import { exchange, type ExchangeReply, type ExchangeRequest } from '../store/exchange.js';
import type { Claimer } from './claimer.js';
import type { Holdings, PendingWrite } from './holdings.js';
import { type Completer, Lease } from './lease.js';
import { reportDeadLetter } from './outcome-events.js';

export interface ExchangeContext {
  readonly database: Database;
  readonly schema: Sql;
  readonly events: OutboxEvents;
  readonly settings: SubscriberSettings;
  readonly subscription: { readonly id: number; readonly topics: readonly string[] };
  readonly completer: Completer;
  mayEndExpiredLeases(): boolean;
}

/** Turns what a subscriber holds and wants into one round trip, and the reply back into its state. */
export class Exchanger {
  /** The exchange that has no answer yet. */
  private pending: readonly PendingWrite[] | undefined;

  constructor(
    private readonly context: ExchangeContext,
    private readonly holdings: Holdings,
    private readonly claimer: Claimer,
  ) {}

  get inFlight(): boolean {
    return this.pending !== undefined;
  }

  /** Emits the number of messages claimed. Whatever got no answer is kept for the next exchange. */
  exchange(generation: number): Observable<number> {
    return defer(() => {
      const { database, schema, subscription, settings } = this.context;
      const sentAt = performance.now();
      const writes = this.holdings.takeWrites(generation, sentAt);
      const request = this.request(writes, sentAt);
      const options = { generation, timeoutMs: settings.queryTimeout };
      this.pending = writes;
      return exchange(database, schema, subscription.id, request, options).pipe(
        map((reply) => {
          this.pending = undefined;
          this.apply(writes, request, reply, generation, sentAt);
          return reply.messages.length;
        }),
        // Not finalize, which would run only after the next session has begun.
        tap({ error: () => this.keepUnanswered() }),
      );
    });
  }

  private keepUnanswered(): void {
    for (const write of this.pending ?? []) this.holdings.restore(write);
    this.pending = undefined;
    this.claimer.tokens.doubtRecent();
  }

  private request(writes: readonly PendingWrite[], now: number): ExchangeRequest {
    const { settings, subscription } = this.context;
    const { cursor, tokens } = this.claimer;
    let released = false;
    for (const { settlements } of writes) {
      for (const { delivery, outcome } of settlements) {
        if (delivery.stored.key !== null) cursor.free(delivery.stored.key);
        // A claim also learns when the timer of a retry is due.
        if (outcome.kind !== 'handled' || delivery.completing) cursor.wake(now);
        released ||= outcome.kind === 'released';
      }
    }
    // After trouble, leases are put right before a further claim can be left in doubt.
    const claiming = !tokens.unwritten && this.claimer.dueAt() <= now;
    return {
      leaseMs: settings.lease,
      hold: settings.onDeadLetter === 'hold',
      leases: writes.map(({ write }) => write),
      disowned: tokens.disowned(this.holdings.leases),
      maxDeliveries:
        claiming && this.context.mayEndExpiredLeases() ? settings.maxDeliveries : undefined,
      claim: claiming ? this.claimer.request(now) : undefined,
      wake: this.claimer.stopped || (released && !claiming) ? subscription.topics : [],
    };
  }

  private apply(
    writes: readonly PendingWrite[],
    { claim }: ExchangeRequest,
    reply: ExchangeReply,
    generation: number,
    sentAt: number,
  ): void {
    const { settings, events, completer } = this.context;
    const now = performance.now();
    this.claimer.sizer.observeRoundTrip(now - sentAt);
    this.claimer.tokens.written(now);
    for (const pending of writes) {
      if (pending.write.renew) pending.lease.confirm(generation, sentAt, settings.lease);
      this.holdings.apply(pending, reply.leases[pending.lease.token] ?? null, now);
    }
    for (const letter of reply.crashed) reportDeadLetter(events, settings.name, letter);
    if (!claim || !reply.claim) return;

    this.claimer.apply(claim, reply.claim, reply.messages.length, now);
    if (reply.messages.length === 0) return;
    const lease = new Lease(claim.token, now, completer);
    lease.confirm(generation, sentAt, settings.lease);
    // The next commit that waits for the disk makes this claim durable too.
    if (!reply.durable) lease.renewAt = now;
    this.holdings.add(lease, reply.messages);
    if (this.claimer.stopped) this.holdings.releaseWaiting(lease);
  }
}
