import { type Sql, sql } from '../../postgres/sql.js';

export function changeTables(schema: Sql): Sql {
  return sql`
    create table ${schema}.change_streams (
      name text primary key,
      reader uuid
    );

    create table ${schema}.change_members (
      stream text not null,
      name text not null,
      lsn pg_lsn,
      primary key (stream, name)
    );`;
}
