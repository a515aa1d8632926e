import { defer, map, type Observable } from 'rxjs';
import type { OutboxEvents } from '../events/outbox-events.js';
import type { SubscriberSettings } from '../options/subscriber-options.js';
import type { Database } from '../postgres/database.js';
import type { Sql } from '../postgres/sql.js';
import { type ClaimSummary, readClaim } from '../store/read-claim.js';
import { exchange, type ExchangeReply, type ExchangeRequest } from '../store/exchange.js';
import type { Claimer } from './claimer.js';
import type { Holdings } from './holdings.js';
import { type Completer, Lease } from './lease.js';
import { reportDeadLetter } from './outcome-events.js';
import type { PendingWrite } from './pending-write.js';

export interface ExchangeContext {
  readonly database: Database;
  readonly schema: Sql;
  readonly events: OutboxEvents;
  readonly settings: SubscriberSettings;
  readonly subscription: { readonly id: number };
  readonly completer: Completer;
  mayEndExpiredLeases(): boolean;
}

export interface Claim extends ClaimSummary {
  readonly lease: Lease;
  readonly sentAt: number;
}

/** Turns what a subscriber holds and wants into one round trip, and the reply back into its state. */
export class Exchanger {
  /** When the latest exchange was sent. */
  sentAt = 0;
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

  /** Emits what was claimed, if anything. */
  exchange(generation: number): Observable<Claim | undefined> {
    return defer(() => {
      const { database, schema, subscription, settings } = this.context;
      const sentAt = (this.sentAt = performance.now());
      const writes = (this.pending = this.holdings.takeWrites(generation, sentAt));
      const request = this.request(writes, sentAt);
      const options = { generation, timeoutMs: settings.queryTimeout };
      return exchange(database, schema, subscription.id, request, options).pipe(
        map((reply) => {
          this.pending = undefined;
          return this.apply(writes, request, reply, generation, sentAt);
        }),
      );
    });
  }

  /** Puts a claim's messages in the buffer, after fetching them if they did not come with it. */
  read(claim: Claim, generation: number): Observable<unknown> {
    const { database, schema, subscription, settings } = this.context;
    const { lease, sentAt } = claim;
    const options = { generation, timeoutMs: settings.queryTimeout };
    return readClaim(database, schema, subscription.id, claim, options).pipe(
      map((messages) => {
        const now = performance.now();
        this.claimer.sizer.observeRoundTrip(now - sentAt);
        this.holdings.fill(lease, messages, now);
        if (this.claimer.stopped) this.holdings.releaseWaiting(lease);
      }),
    );
  }

  /** After a session has failed: keeps what got no answer for the next, and doubts its claims. */
  recover(): void {
    for (const write of this.pending ?? []) this.holdings.restore(write);
    this.pending = undefined;
    this.claimer.tokens.doubt(this.holdings.dropUnread());
    this.claimer.cursor.reset();
  }

  private request(writes: readonly PendingWrite[], now: number): ExchangeRequest {
    const { settings } = this.context;
    const { cursor, tokens } = this.claimer;
    for (const { write, freedKeys } of writes) {
      cursor.free(freedKeys);
      // A claim also learns when the timer of a retry is due.
      if (write.outcomes?.length) cursor.wake(now);
    }
    // After trouble, leases are put right before a further claim can be left in doubt.
    const claiming = !tokens.unwritten && this.claimer.dueAt() <= now;
    return {
      leaseMs: settings.lease,
      hold: settings.onDeadLetter === 'hold',
      leases: writes.map(({ write }) => write),
      disowned: tokens.disowned(this.holdings.leases),
      claim: claiming ? this.claimer.request(now, this.context.mayEndExpiredLeases()) : undefined,
      wakeOthers: this.claimer.stopped || writes.some(({ released }) => released),
    };
  }

  private apply(
    writes: readonly PendingWrite[],
    { claim }: ExchangeRequest,
    reply: ExchangeReply,
    generation: number,
    sentAt: number,
  ): Claim | undefined {
    const { settings, events, completer } = this.context;
    const now = performance.now();
    this.claimer.tokens.written(now);
    for (const pending of writes) {
      if (pending.write.renew) pending.lease.confirm(generation, sentAt, settings.lease);
      this.holdings.apply(pending, reply.leases[pending.lease.token] ?? null, now);
    }
    if (!claim || !reply.claim) return undefined;

    const { crashed, count, part } = reply.claim;
    for (const letter of crashed ?? []) reportDeadLetter(events, settings.name, letter);
    this.claimer.apply(claim, reply.claim, now);
    if (!count) return undefined;
    const lease = new Lease(claim.token, completer);
    lease.confirm(generation, sentAt, settings.lease);
    // The next commit that waits for the disk makes this claim durable too.
    if (!reply.durable) lease.renewAt = now;
    const bytes = reply.claim.bytes ?? 0;
    this.holdings.add(lease, count, bytes);
    return { lease, token: lease.token, count, bytes, part, sentAt };
  }
}
