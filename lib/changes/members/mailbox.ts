import type { Change } from '../change.js';
import { isAfter, type Position } from '../position.js';
import { ChangeParser } from '../tables/change-parser.js';
import type { TableView } from '../tables/table-view.js';
import { type Commit, type Part, PART_BYTES, PART_CHANGES, type WalChange } from '../wal/parts.js';

/** The member's share of one or more parts. */
export interface Batch {
  readonly changes: readonly WalChange[];
  readonly bytes: number;
  readonly start: Position;
  readonly end: Position;
}

/** A mailbox is full at this many batches' worth. */
const CAPACITY = 2;

/** The changes that a member has been given and has not yet applied. */
export class Mailbox {
  /** The end of the last batch that was applied. */
  lastApplied: Position | undefined;
  private readonly parsers: ReadonlyMap<number, ChangeParser>;
  private batches: (Batch & { changes: WalChange[] })[] = [];
  private count = 0;
  private bytes = 0;
  private movedAt = 0;
  private wake: (() => void) | undefined;
  /** The transaction being read, how many of its changes were ours, and how many we already had. */
  private commit: Commit | undefined;
  private ordinal = 0;
  private known = 0;

  constructor(
    views: readonly TableView[],
    /** Everything up to here has been applied or is in the mailbox. */
    public received: Position,
  ) {
    this.parsers = new Map(views.map((view) => [view.oid, new ChangeParser(view)]));
  }

  get tables(): number[] {
    return [...this.parsers.keys()];
  }

  get applied(): Position {
    return this.batches[0]?.start ?? this.received;
  }

  get empty(): boolean {
    return this.count === 0;
  }

  get full(): boolean {
    return this.count >= CAPACITY * PART_CHANGES || this.bytes >= CAPACITY * PART_BYTES;
  }

  hasStalled(timeoutMs: number): boolean {
    return !this.empty && performance.now() - this.movedAt >= timeoutMs;
  }

  /** Keeps what is new to this member. The stream may be read again from an earlier place. */
  offer(part: Part): void {
    const start = this.received;
    const changes: WalChange[] = [];
    let relation: WalChange['relation'] | undefined;
    let followed = false;
    for (const change of part.changes) {
      if (change.relation !== relation) {
        relation = change.relation;
        followed = this.parsers.has(relation.oid);
      }
      if (!followed) continue;
      if (change.commit !== this.commit) this.enter(change.commit);
      if (++this.ordinal > this.known) changes.push(change);
    }
    const end = part.unfinished
      ? { lsn: part.unfinished.lsn, ordinal: part.unfinished === this.commit ? this.ordinal : 0 }
      : { lsn: part.end, ordinal: 0 };
    if (isAfter(end, start)) this.received = end;
    if (changes.length > 0) this.add({ changes, bytes: part.bytes, start, end });
  }

  /** The first batch, which stays the first and the same until it is removed. */
  async next(signal: AbortSignal): Promise<Batch> {
    if (this.empty && !signal.aborted) {
      const arrival = new Promise<void>((resolve) => (this.wake = resolve));
      const wake = this.wake as () => void;
      signal.addEventListener('abort', wake);
      await arrival;
      signal.removeEventListener('abort', wake);
    }
    signal.throwIfAborted();
    return this.batches[0] as Batch;
  }

  changesOf(batch: Batch): Change[] {
    return batch.changes.map((wal) =>
      (this.parsers.get(wal.relation.oid) as ChangeParser).changeOf(wal),
    );
  }

  remove(batch: Batch): void {
    this.batches.shift();
    this.count -= batch.changes.length;
    this.bytes -= batch.bytes;
    this.lastApplied = batch.end;
    this.movedAt = performance.now();
  }

  private enter(commit: Commit): void {
    const { lsn, ordinal } = this.received;
    this.commit = commit;
    this.ordinal = 0;
    if (commit.lsn === lsn) this.known = ordinal;
    else this.known = commit.lsn < lsn ? Infinity : 0;
  }

  /** Whatever arrives while the member works on the first batch joins a later one. */
  private add(batch: Batch & { changes: WalChange[] }): void {
    if (this.empty) this.movedAt = performance.now();
    this.count += batch.changes.length;
    this.bytes += batch.bytes;
    const last = this.batches.length > 1 ? this.batches.at(-1) : undefined;
    if (
      last &&
      last.changes.length + batch.changes.length <= PART_CHANGES &&
      last.bytes < PART_BYTES
    ) {
      last.changes.push(...batch.changes);
      Object.assign(last, { end: batch.end, bytes: last.bytes + batch.bytes });
    } else {
      this.batches.push(batch);
    }
    this.wake?.();
  }
}
