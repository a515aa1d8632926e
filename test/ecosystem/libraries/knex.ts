import knex, { type Knex } from 'knex';
import type { Connect } from './library.js';

export const connectKnex: Connect<Knex.Transaction> = async (url, { max, pool, log }) => {
  const db = knex({
    client: 'pg',
    ...(pool ? { connectionPool: pool } : { connection: url, pool: { min: 0, max } }),
  });
  if (log) db.on('query', log);
  return {
    outside: [db],
    transaction: (work) => db.transaction(work),
    savepoint: (tx, work) => tx.transaction(work),
    execute: (tx, statement) => tx.raw(statement),
    async close() {
      await db.destroy();
      await pool?.end();
    },
  };
};
