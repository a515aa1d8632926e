import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import pg from 'pg';
import { firstValueFrom, type Observable, takeUntil, throwIfEmpty } from 'rxjs';
import { aborted } from '../../abort-signal.js';
import { OutboxError } from '../../errors.js';
import type { Connection, QueryOptions } from '../../postgres/connection.js';
import type { Sql } from '../../postgres/sql.js';
import { boundSlotWait, dropSlot, exportSnapshot } from '../../store/changes/slots.js';
import {
  declareCursor,
  fetchRows,
  importSnapshot,
  readTable,
} from '../../store/changes/snapshots.js';
import type { Row, SnapshotPage } from '../change.js';
import { TableChangedError } from '../errors.js';
import { parseLsn } from '../position.js';
import type { StreamContext } from '../stream-context.js';
import { fingerprintOf } from '../tables/fingerprint.js';
import { isUnpublished, publish } from '../tables/publication.js';
import { readViews, type TableView, type WantedTable } from '../tables/table-view.js';
import { PART_BYTES } from '../wal/parts.js';

const FIRST_PAGE_ROWS = 8;
const MAX_PAGE_ROWS = 1000;

/** A member's tables as they were at one position of the WAL. */
export class Snapshot implements AsyncIterable<SnapshotPage> {
  rows = 0;
  /** Kept, since a handler may swallow it and return with half a copy. */
  failure: { error: unknown } | undefined;
  /** Transactions that committed before this are in the snapshot, and no others. */
  lsn = 0n;
  views: TableView[] = [];
  private connection: Connection | undefined;
  private read = false;
  private readonly closed = new AbortController();

  constructor(private readonly context: StreamContext) {}

  /**
   * Making a slot waits for the writers in flight, whose earlier rows a table's new entry in the
   * publication does not cover. A plain snapshot would miss those.
   */
  async take(tables: readonly WantedTable[]): Promise<void> {
    const { context } = this;
    const { slotTimeout } = context.options;
    this.closed.signal.throwIfAborted();
    await publish(context, await readViews(context, tables));
    this.views = await readViews(context, tables);

    const slot = `${context.name.slice(0, 40)}_snapshot_${randomBytes(6).toString('hex')}`;
    const exporter = await this.connect('change-export', true);
    await this.query(exporter, boundSlotWait(slotTimeout));
    const [exported] = await this.query(exporter, exportSnapshot(slot), slotTimeout);
    this.lsn = parseLsn(exported?.consistent_point as string);
    this.connection = await this.connect('change-snapshot', false);
    await this.query(
      this.connection,
      importSnapshot(exported?.snapshot_name as string, this.pageTimeoutMs),
    );
    await this.query(exporter, dropSlot(slot));
    exporter.destroy();

    for (const [index, { table, columns }] of this.views.entries()) {
      const query = readTable(
        table,
        columns.map(({ name }) => name),
      );
      await this.query(this.connection, declareCursor(index, query));
    }
    // A table that was rewritten before we locked it looks empty to the snapshot.
    const now = await readViews(context, tables);

    if (
      now.some(isUnpublished) ||
      !isDeepStrictEqual(fingerprintOf(this.views, ''), fingerprintOf(now, ''))
    ) {
      throw new TableChangedError('A table was altered while its snapshot was being taken');
    }
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<SnapshotPage> {
    try {
      if (this.read) throw new OutboxError('A snapshot can be read only once');
      this.read = true;
      for (const [index, view] of this.views.entries()) yield* this.pages(index, view.label);
    } catch (error) {
      this.failure = { error };
      throw error;
    } finally {
      // The member may take long to finish, and the tables need not stay locked meanwhile.
      this.close();
    }
  }

  close(): void {
    this.closed.abort();
  }

  /** Pages grow from a few rows, so that wide rows make short pages. */
  private async *pages(index: number, table: string): AsyncGenerator<SnapshotPage> {
    const connection = this.connection as Connection;
    const socket = connection.client.connection.stream as unknown as { bytesRead: number };
    for (let size = FIRST_PAGE_ROWS; ;) {
      const before = socket.bytesRead;
      const rows = await this.query(connection, fetchRows(index, size), this.pageTimeoutMs, {
        types: pg.types,
      });
      const last = rows.length < size;
      const fitting = Math.floor((size * PART_BYTES) / (socket.bytesRead - before));
      size = Math.max(1, Math.min(size * 8, fitting, MAX_PAGE_ROWS));
      this.rows += rows.length;
      if (rows.length > 0) yield { table, rows };
      if (last) return;
    }
  }

  /** A scan may cross much dead space before it finds a page of rows. */
  private get pageTimeoutMs(): number {
    return Math.max(this.context.settings.queryTimeout, this.context.options.takeoverTimeout);
  }

  /** The connection lasts until the snapshot is closed. */
  private connect(purpose: string, replication: boolean): Promise<Connection> {
    const session$ = this.context.database.session({ purpose, replication, direct: true });
    return new Promise((next, error) => this.untilClosed(session$).subscribe({ next, error }));
  }

  private async query(
    connection: Connection,
    statement: Sql,
    timeoutMs = this.context.settings.queryTimeout,
    options?: QueryOptions,
  ): Promise<Row[]> {
    const results = await firstValueFrom(
      this.untilClosed(connection.query(statement, timeoutMs, options)),
    );
    return results.at(-1)?.rows as Row[];
  }

  private untilClosed<T>(source: Observable<T>): Observable<T> {
    return source.pipe(
      takeUntil(aborted(this.closed.signal)),
      throwIfEmpty(
        () => new OutboxError('The snapshot is closed: its rebuild has ended or was given up'),
      ),
    );
  }
}
