import { map, type Observable } from 'rxjs';
import type { DeadLetterReason } from '../events/delivery.events.js';
import type { StoredMessage } from '../handling/delivery.js';
import type { ErrorRecord } from '../handling/error-record.js';
import type { Database } from '../postgres/database.js';
import { type Sql, sql } from '../postgres/sql.js';

/** Any outcome but plain success. With a `reason` it makes a dead letter; else the message goes back. */
export interface StoredOutcome {
  readonly seq: number;
  /** Whether it costs an attempt. */
  readonly spent?: boolean;
  readonly delayMs?: number;
  readonly error?: ErrorRecord;
  readonly reason?: DeadLetterReason;
}

export interface LeaseWrite {
  readonly token: string;
  readonly renew: boolean;
  /** An array literal of sequence values. With `outcomes`, absent if there is nothing to settle. */
  readonly handled?: string;
  readonly outcomes?: readonly StoredOutcome[];
}

export interface ClaimRequest {
  readonly token: string;
  readonly topics: readonly string[];
  /** The scan starts after this sequence value. */
  readonly after: number;
  /** Whether to spend time on parking the followers of busy keys. */
  readonly tidy: boolean;
  /** Keys that this worker has finished with, whose next messages may lie behind `after`. */
  readonly freedKeys: readonly string[] | undefined;
  readonly limit: number;
  /** Most messages of one key. */
  readonly run: number;
  readonly maxBytes: number;
  /** The number of crashes from which a message is a suspect, and only claimed `alone`. */
  readonly suspectAt: number;
  readonly alone: boolean;
  readonly rateLimit: { readonly max: number; readonly per: number } | undefined;
}

export interface ExchangeRequest {
  readonly leaseMs: number;
  /** Whether a dead letter holds its key. */
  readonly hold: boolean;
  readonly leases: readonly LeaseWrite[];
  /** Tokens that this worker may hold without knowing. Their messages go back at no cost. */
  readonly disowned: readonly string[];
  /** If given, expired leases are ended as crashes. */
  readonly maxDeliveries: number | undefined;
  readonly claim: ClaimRequest | undefined;
  /** Topics whose other subscribers should be woken. */
  readonly wake: readonly string[];
}

export interface StoredDeadLetter {
  readonly seq: number;
  readonly id: string;
  readonly topic: string;
  readonly key: string | null;
  readonly attempt: number;
  readonly reason: DeadLetterReason;
}

export interface LeaseReply {
  /** Outcomes that must be written again, because an open `complete(tx)` has the row locked. */
  readonly busy?: readonly number[] | null;
  /** Outcomes that were applied. The rows of the rest were gone already. */
  readonly present?: readonly number[] | null;
  readonly dead?: readonly StoredDeadLetter[] | null;
}

export interface ClaimReply {
  /** Paused, unsubscribed or at its rate limit. */
  readonly halted?: boolean;
  /** Where the next scan may start. */
  readonly position?: number;
  /** Whether the scan stopped before the end. */
  readonly more?: boolean;
  /** Whether the claim stopped at a suspect or, if `alone`, took one. */
  readonly suspect?: boolean;
  readonly scanMs?: number;
  readonly wakeInMs?: number | null;
}

export interface ClaimedMessage extends StoredMessage {
  readonly seq: number;
}

export interface ExchangeReply {
  /** By token; null for a lease that is gone. */
  readonly leases: Readonly<Record<string, LeaseReply | null>>;
  readonly crashed: readonly StoredDeadLetter[];
  readonly claim: ClaimReply | null;
  /** Whether the commit waited for the disk and any synchronous standby. */
  readonly durable: boolean;
  readonly messages: readonly ClaimedMessage[];
}

/** A subscriber's one round trip: renew, settle and claim, then read what was claimed. */
export function exchange(
  database: Database,
  schema: Sql,
  subscriptionId: number,
  request: ExchangeRequest,
  options: { timeoutMs: number; generation: number },
): Observable<ExchangeReply> {
  const transactions = [
    [sql`select ${schema}.exchange(${subscriptionId}, ${JSON.stringify(request)}) as reply`],
  ];
  if (request.claim) {
    transactions.push([
      sql`select * from ${schema}.read_claim(${subscriptionId}, ${request.claim.token})`,
    ]);
  }
  return database.batch(transactions, options).pipe(
    map(([replies, messages = []]) => {
      const [{ reply }] = replies as [{ reply: ExchangeReply }];
      return { ...reply, messages: messages as ClaimedMessage[] };
    }),
  );
}
