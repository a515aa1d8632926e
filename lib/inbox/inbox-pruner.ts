import { EMPTY, expand, type Observable, Subscription } from 'rxjs';
import type { Database } from '../postgres/database.js';
import { identifier } from '../postgres/sql.js';
import { pruneInbox } from '../store/inbox.js';

const STEP_ROWS = 1000;
const PAUSE_MS = 60_000;

/**
 * Removes expired inbox entries. The table grows only by `record`, so that is what sets it off,
 * and an app that has no use for the inbox runs no timer and no statement for it.
 */
export class InboxPruner {
  private running = Subscription.EMPTY;
  private dueAt = 0;

  constructor(
    private readonly database: Database,
    private readonly schema: string,
    private readonly onFailure: (error: unknown) => void,
  ) {}

  pruneIfDue(): void {
    if (performance.now() < this.dueAt || !this.running.closed) return;
    this.dueAt = performance.now() + PAUSE_MS;
    this.running = this.step()
      .pipe(expand(([pruned]) => (pruned?.count === STEP_ROWS ? this.step() : EMPTY)))
      .subscribe({ error: this.onFailure });
  }

  stop(): void {
    this.dueAt = Infinity;
    this.running.unsubscribe();
  }

  private step(): Observable<{ count: number }[]> {
    return this.database.query(pruneInbox(identifier(this.schema), STEP_ROWS));
  }
}
