import * as v from 'valibot';
import { MAX_ID_BYTES, storable } from '../encoding/message-encoding.js';
import { type Duration, MAX_DELAY_MS } from '../options/duration.js';
import { duration, options, parseOptions } from '../options/validation.js';
import { identifier } from '../postgres/sql.js';
import type { Transactions } from '../publishing/transactions/transactions.js';
import { recordInboxEntry } from '../store/inbox.js';

export interface InboxOptions {
  /** Your open transaction. Default: the module's `currentTransaction`. */
  tx?: unknown;
  /** For at least this long the id counts as a repeat. Default `'30d'`. */
  retention?: Duration;
}

const CALL = 'OutboxInbox.record()';
const MAX_SOURCE_BYTES = 255;

const optionsSchema = options({
  tx: v.optional(v.unknown()),
  retention: v.optional(duration(1, MAX_DELAY_MS), '30d'),
});

/** Remembers the ids of messages from outside, so that each takes effect once. */
export class OutboxInbox {
  private readonly statement: string;

  /** @internal */
  constructor(
    schema: string,
    private readonly transactions: Transactions,
    private readonly onRecord: () => void,
  ) {
    this.statement = recordInboxEntry(identifier(schema)).text;
  }

  /**
   * Records `id` in your transaction. Resolves to `true` the first time, and `false` for a repeat.
   * Ids are compared within one `source`, so give each consumer of a stream a source of its own.
   */
  async record(source: string, id: string, given: InboxOptions = {}): Promise<boolean> {
    storable(`${CALL}: "source"`, source, MAX_SOURCE_BYTES);
    storable(`${CALL}: "id"`, id, MAX_ID_BYTES);
    const { tx, retention } = parseOptions(CALL, optionsSchema, given);
    const values = [source, id, String(retention)];
    const rows = await this.transactions.query(tx, CALL, this.statement, values);
    this.onRecord();
    return rows.length > 0;
  }
}
