import { printable } from '../text/printable.js';

/** By heading. A heading that starts with a space aligns its column to the right. */
export type Columns<Row> = Readonly<Record<string, (row: Row) => string | undefined>>;

export function table<Row>(rows: readonly Row[], columns: Columns<Row>): string[] {
  const padded = Object.entries(columns).map(([heading, cell]) => {
    const cells = [heading.trim().toUpperCase(), ...rows.map((row) => printable(cell(row) || '-'))];
    const width = cells.reduce((widest, text) => Math.max(widest, text.length), 0);
    return cells.map((text) =>
      heading.startsWith(' ') ? text.padStart(width) : text.padEnd(width),
    );
  });
  return Array.from({ length: rows.length + 1 }, (_, line) =>
    padded
      .map((cells) => cells[line])
      .join('  ')
      .trimEnd(),
  );
}
