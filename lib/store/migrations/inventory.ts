import { type Sql, sql } from '../../postgres/sql.js';

/**
 * A JSON object of everything in the schema: a readable name for each object, and a signature that
 * survives dumps and major upgrades. Each migration stores it, and start-up compares.
 */
export function inventory(schemaName: string): Sql {
  return sql`(
  with space as (select oid from pg_namespace where nspname = ${schemaName}),
  relation as (select c.* from pg_class c join space on space.oid = c.relnamespace)
  select coalesce(jsonb_object_agg(name, signature), '{}') from (
    select case relkind when 'v' then 'view ' when 'S' then 'sequence ' else 'table ' end || relname,
      relpersistence::text || relrowsecurity
    from relation where relkind in ('r', 'v', 'S')
    union all
    select 'column ' || relname || '.' || attname, typname || ' ' || attnotnull || ' ' || atthasdef
    from relation join pg_attribute on attrelid = relation.oid join pg_type t on t.oid = atttypid
    where relkind = 'r' and attnum > 0 and not attisdropped
    union all
    select 'index ' || relname, concat_ws(' ', indisvalid, indisunique, indpred is null, (
      select string_agg(attname, ',' order by attnum) from pg_attribute where attrelid = indexrelid))
    from relation join pg_index on indexrelid = relation.oid
    union all
    select 'trigger ' || relname || '.' || tgname, tgenabled::text
    from relation join pg_trigger on tgrelid = relation.oid where not tgisinternal
    union all
    select 'function ' || proname,
      string_agg(left(encode(sha256(convert_to(prosrc, 'UTF8')), 'hex'), 16), ',' order by prosrc collate "C")
    from pg_proc join space on space.oid = pronamespace group by proname
  ) objects(name, signature))`;
}

export type Inventory = Readonly<Record<string, string>>;

/** What is missing or changed. Objects that someone added are their own business. */
export function describeDrift(expected: Inventory, actual: Inventory): string[] {
  return Object.entries(expected)
    .filter(([name, signature]) => actual[name] !== signature)
    .map(([name]) => `${name} ${name in actual ? 'was changed' : 'is missing'}`)
    .toSorted();
}
