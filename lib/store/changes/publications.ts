import { identifier, join, type Sql, sql } from '../../postgres/sql.js';

export interface PublicationRow {
  /** Changes when the publication is recreated or altered, even if it is then altered back. */
  readonly identity: string;
  /** Whether it publishes every kind of change, with partitions under their root. */
  readonly complete: boolean;
  readonly tables: { schema: string; name: string }[];
}

const PARAMETERS = sql`(publish = 'insert, update, delete, truncate', publish_via_partition_root = true)`;

export function describePublication(name: string): Sql {
  return sql`
    select p.oid || '/' || p.xmin::text as identity,
      pubinsert and pubupdate and pubdelete and pubtruncate and pubviaroot as complete,
      (select coalesce(json_agg(json_build_object('schema', nspname, 'name', relname)), '[]')
        from pg_publication_rel join pg_class c on c.oid = prrelid
        join pg_namespace n on n.oid = relnamespace where prpubid = p.oid) as tables
    from pg_publication p where pubname = ${name}`;
}

export function createPublication(name: string, tables: readonly Sql[] = []): Sql {
  const list = tables.length > 0 ? sql` for table ${join(tables, ', ')}` : sql``;
  return sql`create publication ${identifier(name)}${list} with ${PARAMETERS}`;
}

export function completePublication(name: string): Sql {
  return sql`alter publication ${identifier(name)} set ${PARAMETERS}`;
}

/** New writers queue behind the wait, so it is short. */
export function excludeWriters(table: Sql): Sql[] {
  return [sql`set local lock_timeout = 1000`, sql`lock table ${table} in share mode`];
}

export function publishTable(name: string, table: Sql): Sql {
  return sql`alter publication ${identifier(name)} add table ${table}`;
}

export function unpublishTable(name: string, table: Sql): Sql {
  return sql`alter publication ${identifier(name)} drop table only ${table}`;
}
