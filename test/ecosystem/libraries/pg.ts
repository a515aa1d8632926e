import pg from 'pg';
import { bracket, type Connect, createPool, SAVEPOINT, TRANSACTION } from './library.js';

export function connectPg(driver = pg, config: pg.PoolConfig = {}): Connect<pg.PoolClient> {
  return async (
    url,
    { max, pool = createPool({ connectionString: url, max, ...config }, driver) },
  ) => {
    const idle = new driver.Client({ connectionString: url, ...config });
    await idle.on('error', () => {}).connect();
    return {
      outside: [pool, idle],
      async transaction(work) {
        const tx = await pool.connect();
        try {
          return await bracket(
            (text) => tx.query(text),
            TRANSACTION,
            () => work(tx),
          );
        } finally {
          tx.release();
        }
      },
      savepoint: (tx, work) =>
        bracket(
          (text) => tx.query(text),
          SAVEPOINT,
          () => work(tx),
        ),
      execute: (tx, statement) => tx.query(statement),
      close: () => Promise.all([pool.end(), idle.end()]),
    };
  };
}
