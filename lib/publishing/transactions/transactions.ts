import { TransactionRequiredError } from '../../errors.js';
import type { OutboxSettings } from '../../options/module-options.js';
import { NO_ACTIVE_TRANSACTION } from './guard.js';
import { pgAdapter } from './pg.adapter.js';
import type { TransactionAdapter } from './transaction-adapter.js';

const BUILT_IN = [pgAdapter];

/** Runs the outbox's statements inside the app's own transactions, whichever library made them. */
export class Transactions {
  private readonly adapters: readonly TransactionAdapter[];

  constructor(private readonly settings: Pick<OutboxSettings, 'adapters' | 'currentTransaction'>) {
    this.adapters = [...settings.adapters, ...BUILT_IN];
  }

  /** Runs one statement in `tx`, or else in the ambient transaction. Errors name `call`. */
  async query(
    tx: unknown,
    call: string,
    text: string,
    values: (string | null)[],
  ): Promise<Record<string, unknown>[]> {
    const handle = tx ?? this.settings.currentTransaction?.();
    const origin = tx === handle ? '"tx"' : 'the result of currentTransaction()';
    if (handle === undefined || handle === null) {
      throw refusal(call, 'it was given no "tx", and there is no current transaction');
    }
    const adapter = this.adapterFor(handle);
    if (!adapter) throw refusal(call, `${origin} ${this.describeStranger(handle)}`);
    try {
      const query = adapter.open(handle);
      if (query) return await query(text, values);
    } catch (error) {
      if ((error as { code?: unknown } | undefined)?.code !== NO_ACTIVE_TRANSACTION) {
        throw withoutRowData(error);
      }
    }
    throw refusal(
      call,
      `${origin} is a ${adapter.name} handle with no open transaction. Pass the one that the ` +
        'transaction hands out, not a pool or the root client, and await the call before it ends',
    );
  }

  private adapterFor(handle: unknown): TransactionAdapter | undefined {
    if (typeof handle !== 'object' && typeof handle !== 'function') return undefined;
    return this.adapters.find((adapter) => adapter.recognizes(handle as object));
  }

  private describeStranger(handle: unknown): string {
    if (handle instanceof Promise) return 'is a promise, not the transaction that it resolves to';
    const names = this.adapters.map((adapter) => adapter.name).join(', ');
    return `is not a transaction of ${names}. The "adapters" option adds other libraries`;
  }
}

function refusal(call: string, cause: string): TransactionRequiredError {
  return new TransactionRequiredError(`${call} needs an open transaction, but ${cause}`);
}

/**
 * PostgreSQL quotes the offending input in data errors and constraint violations, and callers log
 * what they catch. The error keeps its identity, since their retry loops go by class and code.
 */
function withoutRowData(error: unknown): unknown {
  const fields = error as { code?: unknown; detail?: unknown; where?: unknown } | undefined;
  if (typeof fields?.code === 'string' && /^2[23]/.test(fields.code)) {
    delete fields.detail;
    delete fields.where;
  }
  return error;
}
