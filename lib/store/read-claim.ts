import { concatMap, map, type Observable, of } from 'rxjs';
import type { StoredMessage } from '../encoding/stored-message.js';
import type { BatchOptions, Database } from '../postgres/database.js';
import { type Sql, sql } from '../postgres/sql.js';
import { PAYLOAD_SEPARATOR } from './schema/read-functions.js';

/** Larger parts would have both sides ask the system for fresh memory each time. */
const PART_BYTES = 48_000;
const MAX_PART_MESSAGES = 250;

/** Some of a claim's messages, column by column. */
export interface ClaimPart {
  /** What the lease holds, in the order in which it is to run. */
  readonly seqs: readonly number[];
  readonly keys: readonly (string | null)[] | null;
  /** The rows that were found. The columns below are in this order. */
  readonly present: readonly number[];
  readonly ids: readonly string[];
  readonly topics: readonly string[];
  readonly createdAt: readonly number[];
  readonly payloads: string;
  /** By sequence value, for the messages that have any. */
  readonly details: Readonly<Record<number, StoredMessage['details']>> | null;
}

export interface ClaimedMessage extends StoredMessage {
  readonly seq: number;
}

/** A claim as its reply describes it. A small one brings its only part along. */
export interface ClaimSummary {
  readonly token: string;
  readonly count: number;
  readonly bytes: number;
  readonly part: ClaimPart | null | undefined;
}

export function readClaim(
  database: Database,
  schema: Sql,
  subscriptionId: number,
  { token, count, bytes, part }: ClaimSummary,
  options: BatchOptions,
): Observable<ClaimedMessage[]> {
  const read = (step: number): Observable<ClaimPart[]> =>
    database.query(
      sql`select * from ${schema}.read_claim(${subscriptionId}, ${token}, ${step})`,
      options,
    );
  const parts$ = part
    ? of([part])
    : read(Math.min(Math.ceil((PART_BYTES * count) / bytes), MAX_PART_MESSAGES));
  return parts$.pipe(
    concatMap((parts) => {
      const messages = claimedMessages(parts);
      return messages ? of(messages) : read(1).pipe(map((single) => claimedMessages(single) ?? []));
    }),
  );
}

/**
 * In the lease's order, without any whose row has gone. Undefined if the payloads of a part cannot be
 * told apart, because one was damaged in the table and holds the separator.
 */
export function claimedMessages(parts: readonly ClaimPart[]): ClaimedMessage[] | undefined {
  const messages: ClaimedMessage[] = [];
  for (const { seqs, keys, present, ids, topics, createdAt, payloads, details } of parts) {
    const texts = present.length === 1 ? [payloads] : payloads.split(PAYLOAD_SEPARATOR);
    if (texts.length !== present.length) return undefined;
    seqs.forEach((seq, place) => {
      const row = present[place] === seq ? place : present.indexOf(seq);
      if (row < 0) return;
      messages.push({
        seq,
        id: ids[row] as string,
        topic: topics[row] as string,
        key: keys?.[place] ?? null,
        createdAt: createdAt[row] as number,
        payload: texts[row] as string,
        details: details?.[seq] ?? null,
      });
    });
  }
  return messages;
}
