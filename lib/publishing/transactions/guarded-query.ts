import type { Connection, Query, QueryResult } from 'pg';
import { GUARD } from './guard.js';

export type QueryClass = new (
  text: string,
  values: unknown[],
  callback: (error: Error | null, results: QueryResult[]) => void,
) => Query;

/**
 * A pg query that sends the guard and the statement ahead of one Sync message. Nothing can come
 * between them, and the values stay bound parameters, which the server keeps out of its log.
 */
export function guardedQuery(
  type: QueryClass,
  text: string,
  values: (string | null)[],
): { query: Query; result: Promise<QueryResult> } {
  let query!: Query;
  const result = new Promise<QueryResult>((resolve, reject) => {
    query = new type(text, values, (error, results) =>
      error ? reject(error) : resolve(results.at(-1)!),
    );
  });
  const submit = query.submit.bind(query);
  // Before pg 8.12 there is no `queryMode`, and a statement with no values takes the simple protocol.
  Object.assign(query, { requiresPreparation: (): boolean => true });
  query.submit = (connection: Connection): void => {
    connection.stream.cork?.();
    try {
      for (const statement of GUARD) {
        connection.parse({ name: '', text: statement, types: [] }, true);
        connection.bind({}, true);
        connection.execute({}, true);
      }
      return submit(connection);
    } finally {
      connection.stream.uncork?.();
    }
  };
  return { query, result };
}
