import {
  concat,
  concatMap,
  defer,
  EMPTY,
  finalize,
  firstValueFrom,
  type Observable,
  of,
  ReplaySubject,
  repeat,
  Subscription,
  switchMap,
  takeWhile,
  timeout,
  timer,
} from 'rxjs';
import { backoff } from '../../backoff.js';
import type { OutboxEvents } from '../../events/outbox-events.js';
import type { Connection } from '../../postgres/connection.js';
import type { Database } from '../../postgres/database.js';
import { reconnect } from '../../postgres/reconnect.js';
import { WakeStatements } from '../../store/wake-statements.js';
import type { Sleeper } from './gate.js';
import { GateKeeper } from './gate-keeper.js';
import { LISTEN_TIMEOUT_MS, proveNotifications } from './proof.js';

const SESSION_IDLE_MS = 15_000;
const HANDOVER_MS = 200;
const PROOF_RETRY = { delay: 2000, factor: 4, maxDelay: 600_000, jitter: 0.2 };

/** The process's one LISTEN session, which wakes its subscribers. Polling covers for it when it cannot. */
export class Listener {
  private readonly statements: WakeStatements;
  private readonly running = new Subscription();
  private readonly ended$ = new ReplaySubject<void>(1);
  private keeper: GateKeeper | undefined;
  private trouble: 'pooler' | 'connection' | undefined;

  constructor(
    private readonly database: Database,
    private readonly events: OutboxEvents,
    private readonly schemaName: string,
    private readonly sleepers: ReadonlyMap<string, readonly Sleeper[]>,
  ) {
    this.statements = new WakeStatements(schemaName);
  }

  start(): void {
    const pipeline$ = this.database.session({ purpose: 'listen', direct: true }).pipe(
      switchMap((session) =>
        proveNotifications(this.database, session, this.schemaName).pipe(
          concatMap((proven) => (proven ? this.listen(session) : of('unproven'))),
        ),
      ),
      reconnect(this.database, { onFailure: (error) => this.report('connection', error) }),
      takeWhile((state) => state === 'listening', true),
      concatMap((state) => {
        if (state === 'handed over') this.ended$.next();
        else this.report(state === 'unproven' ? 'pooler' : undefined);
        return EMPTY;
      }),
      repeat({ delay: (tries) => timer(backoff(tries, PROOF_RETRY)) }),
    );
    this.running.add(pipeline$.subscribe());
    this.running.add(
      this.events.events$.subscribe((event) => {
        if (event.type === 'published') this.keeper?.published(event.topic);
      }),
    );
  }

  async stop(): Promise<void> {
    if (this.keeper) {
      this.keeper.handOver();
      await firstValueFrom(
        this.ended$.pipe(timeout({ first: HANDOVER_MS, with: () => of(undefined) })),
      );
    }
    this.running.unsubscribe();
  }

  private listen(session: Connection): Observable<string> {
    const keep$ = defer(() => {
      this.keeper = new GateKeeper(session, this.statements, this.sleepers);
      return this.keeper.run().pipe(finalize(() => (this.keeper = undefined)));
    });
    return session
      .query(this.statements.boundSession(SESSION_IDLE_MS, LISTEN_TIMEOUT_MS), LISTEN_TIMEOUT_MS)
      .pipe(concatMap(() => concat(of('listening'), keep$, of('handed over'))));
  }

  private report(trouble: 'pooler' | 'connection' | undefined, error?: unknown): void {
    if (trouble === this.trouble) return;
    this.trouble = trouble;
    this.events.emit(
      trouble
        ? { type: 'notifications-unavailable', reason: trouble, error }
        : { type: 'notifications-restored' },
    );
  }
}
