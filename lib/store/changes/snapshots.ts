import { identifier, join, type Sql, sql } from '../../postgres/sql.js';
import type { TableName } from './catalog.js';

/**
 * The transaction lasts as long as the member needs, whatever the server's own limits. With
 * `row_security` off, a policy fails the read instead of hiding rows.
 */
export function importSnapshot(snapshot: string, statementMs: number): Sql {
  return sql`
    begin;
    select set_config(name, '0', false) from pg_settings where name = 'transaction_timeout';
    commit;
    begin isolation level repeatable read read only;
    set transaction snapshot ${snapshot};
    set local idle_in_transaction_session_timeout = 0;
    set local statement_timeout = ${statementMs};
    set local row_security = off;
    set local cursor_tuple_fraction = 1`;
}

export function readTable(table: TableName, columns: readonly string[]): Sql {
  const list = join(
    columns.map((column) => identifier(column)),
    ', ',
  );
  return sql`select ${list} from ${identifier(table.schema, table.name)}`;
}

/** Declaring a cursor locks the table and its partitions against rewrites, and needs only SELECT. */
export function declareCursor(index: number, query: Sql): Sql {
  return sql`declare ${cursor(index)} no scroll cursor for ${query}`;
}

export function fetchRows(index: number, count: number): Sql {
  return sql`fetch ${count} from ${cursor(index)}`;
}

function cursor(index: number): Sql {
  return identifier(`snapshot_${index}`);
}
