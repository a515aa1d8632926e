import { map, type Observable } from 'rxjs';
import type { Connection } from './connection.js';
import { serverDeadline } from './deadline.js';
import { Sql } from './sql.js';

/** Runs the transactions in one round trip, and emits the rows of each `Sql`, which is one statement. */
export function runBatch(
  connection: Connection,
  transactions: readonly (readonly Sql[])[],
  timeoutMs: number,
): Observable<unknown[][]> {
  const opening = ['begin isolation level read committed', serverDeadline(timeoutMs)];
  const parts = transactions.flatMap((statements) => [...opening, ...statements, 'commit']);
  // The line break ends a comment on a statement's last line.
  const text = parts.map((part) => (typeof part === 'string' ? part : part.text)).join('\n;');
  return connection
    .query(new Sql(text), timeoutMs)
    .pipe(
      map((results) =>
        results.filter((_, index) => typeof parts[index] === 'object').map(({ rows }) => rows),
      ),
    );
}
