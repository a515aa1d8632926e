import type { ClientBase } from 'pg';
import { GUARD } from './guard.js';
import { guardedQuery, type QueryClass } from './guarded-query.js';
import { hasMethods } from './has-methods.js';
import type { TransactionAdapter, TransactionQuery } from './transaction-adapter.js';

interface PgClient extends Pick<ClientBase, 'query'> {
  readonly connection?: object;
  readonly readyForQuery?: boolean;
  /** From pg 8.21. */
  getTransactionStatus?(): string | null;
}

export const pgAdapter: TransactionAdapter = {
  name: 'pg',
  recognizes: (handle) => hasMethods(handle, 'query', 'escapeLiteral') || isPool(handle),
  open: (handle) => (isPool(handle) ? undefined : openPgClient(handle)),
};

function isPool(handle: object): boolean {
  return 'totalCount' in handle;
}

/**
 * The adapters of libraries that are built on pg end here too. Going under the library keeps
 * payloads out of its query log and its errors, and out of its placeholder rewriting.
 */
export function openPgClient(handle: object): TransactionQuery {
  const client = handle as PgClient;
  return async (text, values) => {
    // The reported status is stale while a statement is in flight: that one may be the ROLLBACK.
    if (client.readyForQuery && client.getTransactionStatus?.() === 'T') {
      return (await client.query(text, values)).rows;
    }
    const { Query } = client.constructor as { Query?: QueryClass };
    if (Query && hasMethods(client.connection, 'parse')) {
      const { query, result } = guardedQuery(Query, text, values);
      client.query(query);
      return (await result).rows;
    }
    // pg-native gives no access to the protocol.
    await client.query(GUARD.join(';'));
    return (await client.query(text, values)).rows;
  };
}
