import { drizzle as overPg } from 'drizzle-orm/node-postgres';
import type { PgDatabase, PgQueryResultHKT } from 'drizzle-orm/pg-core';
import { drizzle as overPostgresJs } from 'drizzle-orm/postgres-js';
import type postgres from 'postgres';
import { type Connect, createPool, type Library } from './library.js';

type Database = PgDatabase<PgQueryResultHKT>;

function library(db: Database, close: () => Promise<void>): Library<Database> {
  return {
    outside: [db],
    transaction: (work) => db.transaction(work),
    savepoint: (tx, work) => tx.transaction(work),
    execute: (tx, statement) => tx.execute(statement),
    close,
  };
}

export const connectDrizzle: Connect<Database> = async (
  url,
  { max, log, pool = createPool({ connectionString: url, max }) },
) => library(overPg(pool, { logger: log && { logQuery: log } }), () => pool.end());

export function connectDrizzleOverPostgresJs(driver: typeof postgres): Connect<Database> {
  return async (url, { max, log }) => {
    const client = driver(url, { max });
    return library(overPostgresJs(client, { logger: log && { logQuery: log } }), () =>
      client.end(),
    );
  };
}
