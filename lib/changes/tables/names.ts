import { type CandidateRow, findTables, type TableName } from '../../store/changes/catalog.js';
import { type NamePart, parseTableName } from '../../store/changes/table-name.js';
import { ChangeSetupError } from '../errors.js';
import type { StreamContext } from '../stream-context.js';

/** How a table is named in changes, snapshots and stats. */
export function tableLabel({ schema, name }: TableName): string {
  return `${schema}.${name}`;
}

/**
 * The one name that the user can have meant. A name without quotes matches in any case, since
 * ORMs make tables like "Product" and their users type them without.
 */
export function pickName(typed: NamePart, names: readonly string[]): string | undefined {
  if (typed.quoted) return names.find((name) => name === typed.text);
  const matches = [...new Set(names)].filter(
    (name) => name.toLowerCase() === typed.text.toLowerCase(),
  );
  if (matches.length <= 1) return matches[0];
  if (typed.text === typed.folded && matches.includes(typed.text)) return typed.text;
  const choices = matches.map((name) => `"${name}"`).join(' or ');
  throw new ChangeSetupError(`The name ${typed.text} is ambiguous. Write it in quotes: ${choices}`);
}

export async function resolveTable(context: StreamContext, typed: string): Promise<TableName> {
  const [table, schema] = parseTableName(typed).reverse() as [NamePart, NamePart?];
  const found = await context.run<CandidateRow>(findTables(table.text));
  const schemaName =
    schema &&
    pickName(
      schema,
      found.map((row) => row.schema),
    );
  const reachable = found
    .filter((row) => (schema ? row.schema === schemaName : row.rank !== null))
    .sort((a, b) => (a.rank ?? 0) - (b.rank ?? 0));
  const name = pickName(
    table,
    reachable.map((row) => row.name),
  );
  const match = reachable.find((row) => row.name === name);
  if (match) return { schema: match.schema, name: match.name };
  const hint = found.length > 0 ? ` (there is ${found.map(tableLabel).join(' and ')})` : '';
  throw new ChangeSetupError(`The table ${typed} does not exist${hint}`);
}
