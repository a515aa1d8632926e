import { type Connection, Query, type QueryConfig, type QueryResult } from 'pg';
import { serverTimeoutMs } from './deadline.js';
import type { TimedClient } from './timed-client.js';

/**
 * Runs one statement that the server gives up on too. The limit goes ahead of the same Sync message,
 * so it costs no round trip and ends with the statement's implicit transaction.
 */
export function boundedQuery(
  timed: TimedClient,
  text: string,
  values: unknown[],
  timeoutMs: number,
): Promise<QueryResult> {
  // SET LOCAL would log a warning outside a transaction block.
  const limit = `select pg_catalog.set_config('statement_timeout', '${serverTimeoutMs(timeoutMs)}', true)`;
  const query = new Query({ text, values, queryMode: 'extended' } as QueryConfig);
  const submit = query.submit.bind(query);
  query.submit = (connection: Connection): void => {
    connection.stream.cork();
    try {
      connection.parse({ name: '', text: limit, types: [] }, true);
      connection.bind({}, true);
      connection.describe({ type: 'P' }, true);
      connection.execute({}, true);
      return submit(connection);
    } finally {
      connection.stream.uncork();
    }
  };
  return new Promise((resolve, reject) => {
    timed.query<Query>(query, (error: Error | null, results: QueryResult[]) =>
      error ? reject(error) : resolve(results[1]!),
    );
  });
}
