import { map, type Observable } from 'rxjs';
import type { ErrorRecord } from '../encoding/error-record.js';
import type { DeadLetterReason } from '../events/delivery.events.js';
import type { BatchOptions, Database } from '../postgres/database.js';
import { type Sql, sql } from '../postgres/sql.js';
import type { ClaimPart } from './read-claim.js';

/** Any outcome but plain success. With a `reason` it makes a dead letter; else the message goes back. */
export interface StoredOutcome {
  readonly seq: number;
  /** Whether it costs an attempt. */
  readonly spent?: boolean;
  readonly delayMs?: number;
  readonly error?: ErrorRecord & { readonly excused?: true };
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
  /** Whether to wait briefly for a publisher that is committing. */
  readonly awaitCommit: boolean;
  readonly limit: number;
  /** Most messages of one key. */
  readonly run: number;
  readonly maxBytes: number;
  /** The number of crashes from which a message is a suspect, and only claimed `alone`. */
  readonly suspectAt: number;
  readonly alone: boolean;
  /** If given, expired leases are first ended as crashes. */
  readonly maxDeliveries: number | undefined;
  readonly rateLimit: { readonly max: number; readonly per: number } | undefined;
}

export interface ExchangeRequest {
  readonly leaseMs: number;
  /** Whether a dead letter holds its key. */
  readonly hold: boolean;
  readonly leases: readonly LeaseWrite[];
  /** Tokens that this worker may hold without knowing. Their messages go back at no cost. */
  readonly disowned: readonly string[];
  readonly claim: ClaimRequest | undefined;
  /** Whether to wake the subscription's other instances. */
  readonly wakeOthers: boolean;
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
  readonly suspect?: boolean | null;
  /** Work is left for a later scan: another transaction has it locked, or there is more to park. */
  readonly revisit?: boolean | null;
  /** How many keys the claim has, if a scan from the start found them in order with no look-ups. */
  readonly keysInOrder?: number | null;
  readonly scanMs?: number;
  readonly wakeInMs?: number | null;
  readonly crashed?: readonly StoredDeadLetter[] | null;
  /** How many messages were claimed, and about their size. */
  readonly count?: number | null;
  readonly bytes?: number | null;
  /** Present for a small claim. A larger one is fetched with `readClaim`. */
  readonly part?: ClaimPart | null;
}

export interface ExchangeReply {
  /** By token; null for a lease that is gone. */
  readonly leases: Readonly<Record<string, LeaseReply | null>>;
  readonly claim: ClaimReply | null;
  /** Whether the commit waited for the disk and any synchronous standby. */
  readonly durable: boolean;
}

/** A subscriber's round trip: renew, settle and claim. */
export function exchange(
  database: Database,
  schema: Sql,
  subscriptionId: number,
  request: ExchangeRequest,
  options: BatchOptions,
): Observable<ExchangeReply> {
  const statement = sql`select ${schema}.exchange(${subscriptionId}, ${JSON.stringify(request)}) as reply`;
  return database
    .query<{ reply: ExchangeReply }>(statement, options)
    .pipe(map(([row]) => row?.reply as ExchangeReply));
}
