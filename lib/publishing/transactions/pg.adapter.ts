import type { ClientBase, Query } from 'pg';
import { TransactionRequiredError } from '../../errors.js';
import { guardedQuery } from './guarded-query.js';
import { hasMethods } from './has-methods.js';
import type { TransactionAdapter } from './transaction-adapter.js';

interface PgClient extends Pick<ClientBase, 'query'> {
  readonly connection?: object;
  readonly readyForQuery?: boolean;
  /** From pg 8.21. */
  getTransactionStatus?(): string | null;
}

export const pgAdapter: TransactionAdapter = {
  name: 'pg',
  recognizes: (handle) => isPgClient(handle) || 'totalCount' in handle,
  open: (handle) =>
    isPgClient(handle) ? (text, values) => queryPgClient(handle, text, values) : undefined,
};

function isPgClient(handle: object): handle is PgClient {
  const client = handle as PgClient;
  return typeof client.query === 'function' && hasMethods(client.connection, 'parse');
}

/**
 * The adapters of libraries that are built on pg end here too. Going under the library keeps
 * payloads out of its query log, its errors and its rewriting of placeholders.
 */
export async function queryPgClient(
  client: object,
  text: string,
  values: (string | null)[],
): Promise<Record<string, unknown>[]> {
  if (!isPgClient(client)) {
    throw new TransactionRequiredError(
      'The transaction does not run on the JavaScript client of "pg". Use that driver, or add ' +
        'yours with the "adapters" option',
    );
  }
  // The reported status is stale while a statement is in flight: that one may be the ROLLBACK.
  if (client.readyForQuery && client.getTransactionStatus?.() === 'T') {
    return (await client.query(text, values)).rows;
  }
  const guarded = guardedQuery(
    text,
    values,
    (client.constructor as { Query?: typeof Query }).Query,
  );
  client.query(guarded.query);
  return guarded.rows;
}
