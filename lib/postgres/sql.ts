import { escapeIdentifier } from 'pg';

/** SQL text that is safe to run or to embed: every value in it has been escaped. */
export class Sql {
  constructor(readonly text: string) {}
}

export type SqlValue =
  | Sql
  | string
  | number
  | bigint
  | boolean
  | Date
  | null
  | undefined
  | readonly (string | number | null)[];

/**
 * Builds a statement with its values written in as literals. The library's own connections use the
 * simple query protocol, which carries several statements in one round trip and works the same on
 * replication connections and behind poolers. Strings, dates and arrays are left untyped, as bound
 * parameters are, so cast them where the context gives no type.
 */
export function sql(parts: TemplateStringsArray, ...values: SqlValue[]): Sql {
  return new Sql(parts.reduce((text, part, index) => text + literal(values[index - 1]) + part));
}

/** A quoted name; several parts make a qualified one. */
export function identifier(...parts: string[]): Sql {
  return new Sql(parts.map(escapeIdentifier).join('.'));
}

export function join(fragments: readonly Sql[], separator: string): Sql {
  return new Sql(fragments.map((fragment) => fragment.text).join(separator));
}

function literal(value: SqlValue): string {
  if (value === null || value === undefined) return 'null';
  if (value instanceof Sql) return value.text;
  if (typeof value === 'string') return quoted(value);
  if (typeof value === 'boolean') return String(value);
  if (typeof value !== 'object') return value < 0 ? `(${value})` : String(value);
  if ('toISOString' in value) return quoted(value.toISOString());
  return quoted(arrayText(value));
}

/** The text form of an array, for a literal or a bound parameter. */
export function arrayText(elements: readonly (string | number | boolean | null)[]): string {
  const texts = elements.map((element) =>
    typeof element === 'string' ? `"${element.replace(/["\\]/g, '\\$&')}"` : String(element),
  );
  return `{${texts.join(',')}}`;
}

function quoted(text: string): string {
  // A NUL would end the protocol message early.
  if (text.includes('\0')) throw new RangeError('PostgreSQL text cannot hold a NUL character');
  // Not pg's escapeLiteral, which copies character by character and is slow on large JSON.
  const escaped = text.replaceAll("'", "''");
  return text.includes('\\') ? ` E'${escaped.replaceAll('\\', '\\\\')}'` : `'${escaped}'`;
}
