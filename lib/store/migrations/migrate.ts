import { firstValueFrom } from 'rxjs';
import { SchemaError } from '../../errors.js';
import { parseOptions } from '../../options/validation.js';
import { schemaNameSchema } from '../../options/module-options.js';
import type { Database } from '../../postgres/database.js';
import { identifier, join, Sql, sql } from '../../postgres/sql.js';
import { firstMigration } from './first.js';
import { describeDrift, type Inventory, inventory } from './inventory.js';

/** Version N is at index N - 1. Each must leave the release before it able to run. */
const MIGRATIONS: readonly ((schemaName: string) => Sql)[] = [firstMigration];

export const SCHEMA_VERSION: number = MIGRATIONS.length;

const MIGRATION_TIMEOUT_MS = 120_000;
/** In any other, one character in a handler's error would fail every write of its subscriber's outcomes. */
const FULL_ENCODINGS = ['UTF8', 'SQL_ASCII'];

export interface SchemaState {
  /** 0 if nothing is installed. It may be above `SCHEMA_VERSION` during a rolling deploy. */
  readonly version: number;
  readonly drift: readonly string[];
}

/**
 * One statement that brings the schema up to date. It may be run again, and by many at once.
 * For those who apply migrations with a tool of their own.
 */
export function migrationSql(options: { schema?: string } = {}): string {
  const schemaName = parseOptions('migrationSql', schemaNameSchema, options.schema ?? 'outbox');
  const s = identifier(schemaName);
  const steps = MIGRATIONS.map(
    (migration, index) => sql`
if not exists (select from ${s}.migrations where version = ${index + 1}) then
-- In a shared schema the app's own objects are free to change, so they are not recorded.
v_foreign := array(select jsonb_object_keys(${inventory(schemaName)})
  except select jsonb_object_keys(m.inventory) from ${s}.migrations m);
execute $step$
${migration(schemaName)}
$step$;
insert into ${s}.migrations (version, inventory)
values (${index + 1}, ${inventory(schemaName)} - v_foreign);
end if;`,
  );
  return sql`do $migration$ declare v_foreign text[]; begin
perform pg_advisory_xact_lock(hashtext(${schemaName}), -1);
-- Not "if not exists", which asks for the right to create even when there is nothing to do.
if not exists (select from pg_namespace where nspname = ${schemaName}) then
  create schema ${s};
end if;
if not exists (select from pg_tables where schemaname = ${schemaName} and tablename = 'migrations') then
  create table ${s}.migrations (
    version integer primary key,
    applied_at timestamptz not null default now(),
    inventory jsonb not null
  );
end if;
${join(steps, '\n')}
end $migration$;
`.text;
}

export async function inspectSchema(database: Database, schemaName: string): Promise<SchemaState> {
  const [found] = await firstValueFrom(
    database.query<{ objects: Inventory; encoding: string }>(
      sql`select ${inventory(schemaName)} as objects, current_setting('server_encoding') as encoding`,
    ),
  );
  if (found && !FULL_ENCODINGS.includes(found.encoding)) {
    throw new SchemaError(
      `The database's encoding is ${found.encoding}, which cannot hold every payload and error. Use a database created with: encoding 'UTF8'`,
    );
  }
  if (!found?.objects['table migrations']) return { version: 0, drift: [] };
  if (!found.objects['column migrations.inventory']) {
    throw new SchemaError(
      `Schema "${schemaName}" has a "migrations" table that is not the outbox's. Give the outbox a schema of its own with the "schema" option.`,
    );
  }
  // Read again in one snapshot with the version, as another instance may be migrating.
  const [latest] = await firstValueFrom(
    database.query<{ version: number; expected: Inventory; actual: Inventory }>(
      sql`select version, inventory as expected, ${inventory(schemaName)} as actual
        from ${identifier(schemaName)}.migrations order by version desc limit 1`,
    ),
  );
  if (!latest) return { version: 0, drift: [] };
  return { version: latest.version, drift: describeDrift(latest.expected, latest.actual) };
}

/** Migrates if allowed and needed, and refuses a schema that this release cannot rely on. */
export async function prepareSchema(
  database: Database,
  { schema, migrate }: { schema: string; migrate: boolean },
): Promise<SchemaState> {
  let state = await inspectSchema(database, schema);
  if (migrate && state.version < SCHEMA_VERSION) {
    const statement = new Sql(migrationSql({ schema }));
    await firstValueFrom(database.query(statement, { timeoutMs: MIGRATION_TIMEOUT_MS }));
    state = await inspectSchema(database, schema);
  }
  const flag = schema === 'outbox' ? '' : ` --schema ${schema}`;
  if (state.version < SCHEMA_VERSION) {
    const found = state.version === 0 ? 'is not installed' : `is at version ${state.version}`;
    throw new SchemaError(
      `Schema "${schema}" ${found}, and this release needs version ${SCHEMA_VERSION}. Run: npx nestjs-pg-outbox migrate${flag}`,
    );
  }
  if (state.drift.length > 0) {
    throw new SchemaError(
      `Schema "${schema}" has drifted: ${state.drift.join('; ')}. Restore these objects from the definitions that this prints: npx nestjs-pg-outbox sql${flag}`,
    );
  }
  return state;
}
