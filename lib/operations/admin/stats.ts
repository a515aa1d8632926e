import type { PrimaryLocation } from '../../events/primary.events.js';
import type { BacklogRow } from '../../store/admin/backlog.js';
import type { ChangeMemberStats, SlotStatus } from '../../store/changes/admin.js';

export interface Backlog {
  readonly topics: readonly string[];
  /** Due and not claimed. It includes those that wait for an earlier message of their key. */
  readonly ready: number;
  /** Not yet due: published with a delay, postponed, or waiting for a retry. */
  readonly delayed: number;
  /** How long the oldest `ready` message has been due; 0 if there is none. */
  readonly oldestDueMs: number;
  /** Whether a large count comes from a sample. `oldestDueMs` is then a lower bound. */
  readonly estimated: boolean;
}

export interface SubscriptionStats extends Backlog {
  readonly name: string;
  /** Those of `delayed` that have failed before. */
  readonly retrying: number;
  /** Claimed under a lease that has not expired. */
  readonly running: number;
  readonly dead: number;
  /** Keys whose messages wait for a dead letter to be redriven or discarded. */
  readonly heldKeys: number;
  readonly paused: boolean;
  /** When an instance last ran it, to ten seconds. Null if it has no topic left. */
  readonly lastSeenAt: Date | null;
  /** Topics that have a backlog, and that no instance has handled for a minute. */
  readonly abandonedTopics: readonly string[];
}

export interface OutboxStats {
  /** The server that this process uses. */
  readonly primary: PrimaryLocation | undefined;
  readonly subscriptions: readonly SubscriptionStats[];
  /** Messages whose topic has no subscription yet. */
  readonly unrouted: Backlog;
  readonly changeSubscribers: readonly ChangeMemberStats[];
  readonly slots: readonly SlotStatus[];
}

export function toBacklogs(
  rows: readonly BacklogRow[],
): Pick<OutboxStats, 'subscriptions' | 'unrouted'> {
  const { topics, ready, delayed, oldestDueMs, estimated } = rows.find(
    ({ name }) => name === null,
  ) as BacklogRow;
  return {
    subscriptions: rows.flatMap(({ name, ...row }) =>
      name === null
        ? []
        : { name, ...row, lastSeenAt: row.lastSeenAt === null ? null : new Date(row.lastSeenAt) },
    ),
    unrouted: { topics, ready, delayed, oldestDueMs, estimated },
  };
}
