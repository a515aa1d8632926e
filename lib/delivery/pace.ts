import { EMPTY, type Observable, of } from 'rxjs';
import type { Database } from '../postgres/database.js';
import { Alarm, nextTurn$ } from './alarm.js';
import type { Claimer } from './claimer.js';
import type { Exchanger } from './exchanger.js';
import type { Holdings } from './holdings.js';

/** While the workers have plenty to do, outcomes gather this long, so that exchanges are worth their cost. */
const GATHER_MS = 15;

/** Decides when a subscriber's next exchange is due. */
export class Pace extends Alarm {
  constructor(
    private readonly database: Pick<Database, 'generation'>,
    private readonly holdings: Holdings,
    private readonly claimer: Claimer,
    private readonly exchanger: Exchanger,
  ) {
    super();
  }

  get drained(): boolean {
    const { claimer, holdings, exchanger } = this;
    return (
      claimer.stopped &&
      holdings.leases.size === 0 &&
      !claimer.tokens.unwritten &&
      !exchanger.inFlight
    );
  }

  /** This session has room for a claim, and has not yet made one. */
  get firstClaimOwed(): boolean {
    return this.claimer.cursor.untried && this.claimer.dueAt() < Infinity;
  }

  untilDue(): Observable<void> {
    return this.until(() => this.dueAt());
  }

  /** Empty once drained. Else a due claim goes at once, and outcomes get a turn of the event loop. */
  betweenExchanges(): Observable<unknown> {
    if (this.drained) return EMPTY;
    return this.claimer.dueAt() <= performance.now() ? of(undefined) : nextTurn$;
  }

  private dueAt(): number {
    const { claimer, holdings } = this;
    if (this.drained || claimer.tokens.unwritten) return 0;
    const dueAt = Math.min(claimer.dueAt(), holdings.writeDueAt(this.database.generation));
    return claimer.sizer.stocked(holdings)
      ? Math.max(dueAt, this.exchanger.sentAt + GATHER_MS)
      : dueAt;
  }
}
