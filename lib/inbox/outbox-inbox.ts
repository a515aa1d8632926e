import * as v from 'valibot';
import { InvalidMessageError } from '../errors.js';
import type { Duration } from '../options/duration.js';
import {
  describeStorableText,
  duration,
  isStorableText,
  options,
  parseOptions,
} from '../options/validation.js';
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
const CENTURY_MS = 100 * 365.25 * 24 * 3_600_000;

const optionsSchema = options({
  tx: v.optional(v.unknown()),
  retention: v.optional(duration(1, CENTURY_MS), '30d'),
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
    requireText('source', source, 255);
    requireText('id', id, 1024);
    const { tx, retention } = parseOptions(CALL, optionsSchema, given);
    const values = [source, id, String(retention)];
    const rows = await this.transactions.query(tx, CALL, this.statement, values);
    this.onRecord();
    return rows.length > 0;
  }
}

function requireText(name: string, value: unknown, maxBytes: number): void {
  if (isStorableText(value, maxBytes)) return;
  throw new InvalidMessageError(`${CALL}: "${name}" must be ${describeStorableText(maxBytes)}`);
}
