import {
  concatMap,
  defer,
  EMPTY,
  finalize,
  firstValueFrom,
  fromEvent,
  interval,
  merge,
  type Observable,
  of,
  repeat,
  ReplaySubject,
  Subscription,
  takeWhile,
  tap,
} from 'rxjs';
import { OutboxError } from '../errors.js';
import type { OutboxEvents } from '../events/outbox-events.js';
import type { Handler } from '../handling/handler.js';
import type { SubscriberSettings } from '../options/subscriber-options.js';
import type { Database } from '../postgres/database.js';
import { StaleWriterError } from '../postgres/errors.js';
import { reconnect } from '../postgres/reconnect.js';
import type { Transactions } from '../publishing/transactions/transactions.js';
import { Alarm, nextTurn$ } from './alarm.js';
import { Claimer } from './claimer.js';
import { Exchanger } from './exchanger.js';
import { Holdings } from './holdings.js';
import { LeaseWatch } from './lease-watch.js';
import { OutageGrace } from './outage-grace.js';
import type { Quarantine } from './quarantine.js';
import { Workers } from './workers.js';
import type { PublishStatements } from '../store/publish-statements.js';
import type { Sql } from '../postgres/sql.js';

/** What all the subscribers of a process share. */
export interface DeliveryContext {
  readonly database: Database;
  readonly schema: Sql;
  readonly events: OutboxEvents;
  readonly transactions: Transactions;
  readonly statements: PublishStatements;
  readonly quarantine: Quarantine;
  readonly grace: OutageGrace;
}

/** One subscription's pipeline in this process: claim, run, settle. */
export class Subscriber {
  /** Set by registration. */
  id = 0;
  readonly claimer: Claimer;
  private readonly holdings: Holdings;
  private readonly workers: Workers;
  private readonly exchanger: Exchanger;
  private readonly watch: LeaseWatch;
  private readonly alarm = new Alarm();
  private readonly grace = new OutageGrace();
  private readonly running = new Subscription();
  private readonly ended$ = new ReplaySubject<void>(1);
  /** When the oldest statement that has not succeeded was first sent. */
  private waitingSince: number | undefined;

  constructor(
    private readonly context: DeliveryContext,
    readonly settings: SubscriberSettings,
    readonly topics: readonly string[],
    handler: Handler,
  ) {
    const { database, events, transactions, statements, quarantine } = context;
    const checkSoon = (): void => this.alarm.checkSoon();
    this.holdings = new Holdings(settings, events);
    this.claimer = new Claimer(settings, topics, this.holdings, quarantine, checkSoon);
    this.watch = new LeaseWatch(this.holdings, this.claimer.sizer, settings.lease);
    this.workers = new Workers(settings, handler, this.holdings, {
      currentGeneration: () => database.generation,
      unconfirmed: checkSoon,
      finished: (durationMs) => {
        this.claimer.sizer.observeHandler(durationMs);
        checkSoon();
      },
    });
    this.exchanger = new Exchanger(
      {
        ...context,
        settings,
        subscription: this,
        mayEndExpiredLeases: () => !this.grace.active && !context.grace.active,
        completer: (tx, token, seq) => {
          const { text, values } = statements.complete(this.id, token, seq);
          return transactions.query(tx, 'complete', text, values);
        },
      },
      this.holdings,
      this.claimer,
    );
  }

  get name(): string {
    return this.settings.name;
  }

  get stuckForMs(): number {
    return this.waitingSince === undefined ? 0 : performance.now() - this.waitingSince;
  }

  /**
   * One exchange is in flight at a time, each under `timeout()`. It carries whatever finished while
   * the last one was away and brings the next claim, which is read while the one after it is made.
   * Holdings and running handlers outlive a session.
   */
  private pipeline(): Observable<unknown> {
    const { database, events } = this.context;
    const subscription = this.name;
    const session$ = defer(() => {
      const { generation } = database;
      this.exchanger.recover();
      return this.alarm
        .until(() => this.dueAt())
        .pipe(
          takeWhile(() => !this.drained),
          tap(() => {
            if (database.generation !== generation)
              throw new StaleWriterError('The generation has moved');
            this.waitingSince ??= performance.now();
          }),
          concatMap(() => this.exchanger.exchange(generation)),
          tap(() => (this.waitingSince = undefined)),
          repeat({ delay: () => this.breathe() }),
          concatMap((claim) => (claim ? this.exchanger.read(claim, generation) : of(undefined))),
          tap(() => {
            this.workers.startNow();
            this.alarm.checkSoon();
          }),
        );
    });
    return session$.pipe(
      reconnect(database, {
        onStale: () => {
          if (this.holdings.leases.size > 0) events.emit({ type: 'stale-writer', subscription });
        },
        onFailure: (error, failures, delayMs) => {
          this.grace.outageBegan();
          events.emit({ type: 'reconnecting', subscription, failures, delayMs, error });
        },
        onRecovered: (failures) => {
          this.grace.outageEnded();
          events.emit({ type: 'reconnected', subscription, failures });
        },
      }),
    );
  }

  start(): void {
    const watch$ = interval(this.watch.intervalMs).pipe(
      tap(() => {
        this.watch.check(performance.now());
        if (this.holdings.leases.size > 0) this.alarm.check();
      }),
    );
    this.running.add(watch$.subscribe());
    this.running.add(
      this.pipeline()
        .pipe(finalize(() => this.ended$.next()))
        .subscribe(),
    );
  }

  wake(inMs = 0): void {
    this.claimer.cursor.wake(performance.now() + inMs);
    this.alarm.check();
  }

  async stop(deadline: AbortSignal, cutoff: AbortSignal): Promise<void> {
    this.claimer.stop();
    for (const lease of this.holdings.leases.values()) this.holdings.releaseWaiting(lease);
    this.running.add(fromEvent(deadline, 'abort').subscribe(() => this.giveUp()));
    if (deadline.aborted) this.giveUp();
    this.alarm.check();
    // With nothing held there is no reason to wait for a database that may be away.
    if (!this.drained) await firstValueFrom(merge(this.ended$, fromEvent(cutoff, 'abort')));
    this.running.unsubscribe();
  }

  private get drained(): boolean {
    const { claimer, holdings } = this;
    return (
      claimer.stopped &&
      holdings.leases.size === 0 &&
      !claimer.tokens.unwritten &&
      !this.exchanger.inFlight
    );
  }

  private dueAt(): number {
    if (this.drained || this.claimer.tokens.unwritten) return 0;
    return Math.min(
      this.claimer.dueAt(),
      this.holdings.writeDueAt(this.context.database.generation),
    );
  }

  /** Ends the loop once drained. Else a due claim goes at once, and outcomes get a turn to gather. */
  private breathe(): Observable<unknown> {
    if (this.drained) return EMPTY;
    return this.claimer.dueAt() <= performance.now() ? of(undefined) : nextTurn$;
  }

  private giveUp(): void {
    const running = this.watch.abandonRunning(new OutboxError('The app is shutting down'));
    if (running > 0)
      this.context.events.emit({ type: 'drain-timed-out', subscription: this.name, running });
    this.alarm.check();
  }
}
