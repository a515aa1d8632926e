import { identifier, type Sql, sql } from '../../postgres/sql.js';
import type { AdminQueries } from './admin-queries.js';

/** All that an app with `migrate: false` needs, also on the objects of later migrations. No DDL. */
export function grantStatements(schemaName: string, roleName: string): Sql[] {
  const s = identifier(schemaName);
  const role = identifier(roleName);
  const rights = [
    [sql`select, insert, update, delete`, sql`tables`],
    [sql`usage`, sql`sequences`],
    [sql`execute`, sql`functions`],
  ];
  const refusal = `Schema "${schemaName}" is shared with the app, so a grant would cover its tables too. Give the outbox a schema of its own, or grant by hand`;
  return [
    sql`do $$ begin
  if ${schemaName === 'public'} or exists (select from pg_tables where schemaname = ${schemaName}
    and not exists (select from ${s}.migrations where inventory ? ('table ' || tablename))
    and tablename <> 'migrations')
  then raise exception using message = ${refusal}; end if;
end $$`,
    sql`grant usage on schema ${s} to ${role}`,
    ...rights.flatMap(([right, objects]) => [
      sql`grant ${right} on all ${objects} in schema ${s} to ${role}`,
      sql`alter default privileges in schema ${s} grant ${right} on ${objects} to ${role}`,
    ]),
  ];
}

/** The first of the names that is a role. */
export async function findRole(
  queries: AdminQueries,
  names: readonly string[],
): Promise<string | undefined> {
  const [role] = await queries.run<{ name: string }>(sql`
    select name from unnest(${names}::text[]) with ordinality wanted(name, n)
    where exists (select from pg_roles where rolname::text = name) order by n limit 1`);
  return role?.name;
}

/** GRANT only warns when the grantor lacks the right, so the result has to be looked at. */
export async function canUseOutbox(queries: AdminQueries, roleName: string): Promise<boolean> {
  const { usable } = await queries.one<{ usable: boolean }>(sql`
    select bool_and(has_schema_privilege(${roleName}, relnamespace, 'usage')
      and has_table_privilege(${roleName}, c.oid, 'delete')) as usable
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where nspname = ${queries.schemaName} and relkind = 'r'`);
  return usable;
}
