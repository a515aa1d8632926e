import type postgres from 'postgres';
import type { Connect } from './library.js';

export function connectPostgresJs(driver: typeof postgres): Connect<postgres.TransactionSql> {
  return async (url, { max }) => {
    // The transform renames every column, those of the outbox's results included.
    const client = driver(url, { max, transform: driver.pascal });
    return {
      outside: [client],
      // Wrapped, because postgres.js gives a returned array a meaning of its own.
      transaction: async (work) =>
        (await client.begin(async (tx) => ({ result: await work(tx) }))).result,
      savepoint: (tx, work) => tx.savepoint(work),
      execute: (tx, statement) => tx.unsafe(statement),
      close: () => client.end(),
    };
  };
}
