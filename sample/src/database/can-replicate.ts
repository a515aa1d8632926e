import { createFailoverPool } from 'nestjs-pg-outbox';

/** The shop runs on any database that it is given. A real app knows its own, and needs no such check. */
export async function canReplicate(connectionString: string): Promise<boolean> {
  const pool = createFailoverPool(connectionString);
  try {
    const { rowCount } = await pool.query(`
      select from pg_roles
      where rolname = current_user and (rolsuper or rolreplication)
        and current_setting('wal_level') = 'logical'`);
    return rowCount === 1;
  } finally {
    await pool.end();
  }
}
