import { createHash } from 'node:crypto';
import type { TableView } from './table-view.js';

/** What a member's copy was built from. It shows the changes to a table that the WAL does not. */
export interface Fingerprint {
  readonly version: string | null;
  readonly tables: Readonly<Record<string, TablePrint>>;
}

interface TablePrint {
  /** The followed columns, the key, the publication's entry and the partitions with their files. */
  readonly shape: string;
  readonly file: number;
  readonly revisions: string;
  readonly enumLabels: readonly string[];
}

export function fingerprintOf(
  views: readonly TableView[],
  version: string | undefined,
): Fingerprint {
  return {
    version: version ?? null,
    tables: Object.fromEntries(views.map((view) => [view.label, printOf(view)])),
  };
}

export function tablesDiffer(before: Fingerprint, now: Fingerprint): boolean {
  return (
    Object.keys(before.tables).length !== Object.keys(now.tables).length ||
    Object.entries(now.tables).some(([label, table]) => differs(before.tables[label], table))
  );
}

/**
 * ALTER TYPE ... USING replaces the file and revises a column. TRUNCATE and VACUUM FULL do only the
 * first, SET DEFAULT only the second, and a copy survives those. A new enum label is harmless too.
 */
function differs(before: TablePrint | undefined, now: TablePrint): boolean {
  if (before?.shape !== now.shape) return true;
  if (before.file !== now.file && before.revisions !== now.revisions) return true;
  const labels = new Set(now.enumLabels);
  return before.enumLabels.some((label) => !labels.has(label));
}

function printOf({ oid, table, columns, key, oldRow }: TableView): TablePrint {
  const [root, ...partitions] = table.relations;
  return {
    shape: digest([
      oid,
      table.entry,
      columns.map(({ name, number, type, modifier }) => [name, number, type, modifier]),
      key,
      oldRow,
      partitions.map((partition) => [partition.oid, partition.link, partition.file]),
    ]),
    file: root.file,
    revisions: digest(columns.map(({ revision }) => revision)),
    enumLabels: columns.flatMap(({ enumLabels }) => enumLabels ?? []),
  };
}

function digest(value: unknown): string {
  return createHash('sha256').update(JSON.stringify(value)).digest('base64url').slice(0, 22);
}
