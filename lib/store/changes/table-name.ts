import { InvalidOptionsError } from '../../errors.js';

export interface NamePart {
  /** As typed, less its quotes. */
  readonly text: string;
  readonly quoted: boolean;
  /** What SQL takes it to mean. */
  readonly folded: string;
}

const PART = String.raw`\s*("(?:[^"]|"")+"|[^."\s](?:[^."]*[^."\s])?)\s*`;
const TABLE_NAME = new RegExp(`^(?:${PART}\\.)?${PART}$`);

export function parseNamePart(typed: string): NamePart {
  const quoted = /^".+"$/s.test(typed);
  const text = quoted ? typed.slice(1, -1).replaceAll('""', '"') : typed;
  return { text, quoted, folded: quoted ? text : text.replace(/[A-Z]/g, (c) => c.toLowerCase()) };
}

/** The schema, if one is given, and the table. */
export function parseTableName(typed: string): NamePart[] {
  const match = TABLE_NAME.exec(typed);
  if (!match) {
    throw new InvalidOptionsError(
      `${JSON.stringify(typed)} is not a table name. Write it as table or schema.table, with double quotes around a part that holds a dot.`,
    );
  }
  return [match[1], match[2]].filter((part) => part !== undefined).map(parseNamePart);
}
