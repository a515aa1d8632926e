import { TransactionRequiredError } from '../../errors.js';
import type { OutboxSettings } from '../../options/module-options.js';
import type { TransactionAdapter, TransactionQuery } from '../../options/transaction-adapter.js';
import { drizzleAdapter } from './drizzle.adapter.js';
import { NO_ACTIVE_TRANSACTION } from './guard.js';
import { knexAdapter } from './knex.adapter.js';
import { kyselyAdapter } from './kysely.adapter.js';
import { mikroOrmAdapter } from './mikro-orm.adapter.js';
import { pgAdapter, type StatementArguments } from './pg.adapter.js';
import { postgresJsAdapter } from './postgres-js.adapter.js';
import { prismaOrmAdapter } from './prisma-orm.adapter.js';
import { prismaAdapter } from './prisma.adapter.js';
import { sequelizeAdapter } from './sequelize.adapter.js';
import { typeOrmAdapter } from './typeorm.adapter.js';
import { withoutRowData } from './without-row-data.js';

const BUILT_IN = [
  pgAdapter,
  typeOrmAdapter,
  prismaAdapter,
  prismaOrmAdapter,
  drizzleAdapter,
  kyselyAdapter,
  knexAdapter,
  mikroOrmAdapter,
  sequelizeAdapter,
  postgresJsAdapter,
];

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
    whenPrepared?: string,
  ): Promise<Record<string, unknown>[]> {
    const handle = tx ?? this.settings.currentTransaction?.();
    const origin = tx === handle ? '"tx"' : 'the result of currentTransaction()';
    if (handle === undefined || handle === null) {
      throw refusal(call, 'it was given no "tx", and there is no current transaction');
    }
    const adapter = this.adapterFor(handle);
    if (!adapter) throw refusal(call, `${origin} ${this.describeStranger(handle)}`);
    let cause: unknown;
    try {
      const query:
        ((...statement: StatementArguments) => ReturnType<TransactionQuery>) | undefined =
        adapter.open(handle);
      const statement: StatementArguments = BUILT_IN.includes(adapter)
        ? [text, values, whenPrepared]
        : [text, values];
      if (query) return await query(...statement);
    } catch (error) {
      if ((error as { code?: unknown } | undefined)?.code !== NO_ACTIVE_TRANSACTION) {
        throw withoutRowData(error);
      }
      // A library's own account says why the transaction ended, as after a timeout.
      cause = (error as Error).cause;
    }
    throw refusal(
      call,
      `${origin} has no open transaction (${adapter.name}). Pass the handle that the ` +
        'transaction hands out, not a pool or the root client, and await the call before it ends',
      cause,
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

function refusal(call: string, fault: string, cause?: unknown): TransactionRequiredError {
  const message = `${call} needs an open transaction, but ${fault}`;
  return new TransactionRequiredError(message, cause ? { cause } : undefined);
}
