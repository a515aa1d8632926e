import {
  concatMap,
  EMPTY,
  ignoreElements,
  merge,
  type Observable,
  repeat,
  takeWhile,
  tap,
} from 'rxjs';
import type { Connection } from '../../postgres/connection.js';
import { Signal } from '../../store/schema/wake-functions.js';
import type { GateState, WakeStatements } from '../../store/wake-statements.js';
import { Alarm } from '../alarm.js';
import { Gate, type Sleeper } from './gate.js';
import { LISTEN_TIMEOUT_MS, notifications } from './proof.js';

/** Polls slow down as a gate stays open: fewer, larger claims leave the database to the publishers. */
const MIN_POLL_MS = 5;
const MAX_POLL_MS = 40;
const HEARTBEAT_MS = 1000;

/** Works all the gates of one listening session, whose locks they are. */
export class GateKeeper {
  private readonly gates = new Map<string, Gate>();
  private readonly alarm = new Alarm();
  private pollMs = MIN_POLL_MS;
  private pollAt = 0;
  private heartbeatAt = 0;
  private handover: 'no' | 'asked' | 'done' = 'no';

  constructor(
    private readonly session: Connection,
    private readonly statements: WakeStatements,
    sleepers: ReadonlyMap<string, readonly Sleeper[]>,
  ) {
    for (const [topic, ofTopic] of sleepers) this.gates.set(topic, new Gate(topic, ofTopic));
  }

  /** Runs until the session fails, or completes once the gates are handed over. */
  run(): Observable<never> {
    // The session before this one may have missed something.
    for (const gate of this.gates.values()) gate.wakeAll();
    const rounds$ = this.alarm
      .until(() => this.dueAt())
      .pipe(
        concatMap(() => this.round(performance.now())),
        repeat(),
      );
    return merge(
      notifications(this.session).pipe(tap((payload) => this.receive(payload))),
      rounds$,
    ).pipe(
      takeWhile(() => this.handover !== 'done'),
      ignoreElements(),
    );
  }

  /** Opens the held gates, which tells the sleepers of other processes to take over. */
  handOver(): void {
    this.handover = 'asked';
    this.alarm.check();
  }

  published(topic: string): void {
    this.gates.get(topic)?.published();
  }

  private receive(payload: string): void {
    const gate = this.gates.get(payload.slice(1));
    if (!gate || payload.startsWith(Signal.proof)) return;
    const now = performance.now();
    if (!payload.startsWith(Signal.opened)) gate.notified(payload.startsWith(Signal.crowded), now);
    else if (gate.state === 'covered') gate.opened(now);
    if (gate.overrun || payload.startsWith(Signal.opened)) this.alarm.check();
  }

  private dueAt(): number {
    const gates = [...this.gates.values()];
    if (this.handover === 'asked' || gates.some((gate) => gate.overrun)) return 0;
    return gates.some((gate) => gate.state === 'open') ? this.pollAt : this.heartbeatAt;
  }

  private round(now: number): Observable<unknown> {
    const leaving = this.handover === 'asked';
    const heartbeat = now >= this.heartbeatAt;
    const gates = [...this.gates.values()];
    const open = gates.filter((gate) => gate.overrun || (leaving && gate.state === 'held'));
    // A covered gate is tried on each heartbeat, since its holder may have died without a word.
    const close = gates.filter(
      (gate) =>
        !leaving &&
        (gate.state === 'open' ? gate.poll(now) : heartbeat && gate.state === 'covered'),
    );
    // Others may not know of the timers that this process has set.
    const wake = gates.filter((gate) => leaving && gate.state !== 'held');
    this.pollMs =
      open.length > 0 || !gates.some((gate) => gate.state === 'open')
        ? MIN_POLL_MS
        : Math.min(this.pollMs * 1.25, MAX_POLL_MS);
    this.pollAt = now + this.pollMs;
    if (!heartbeat && !leaving && open.length + close.length === 0) return EMPTY;

    if (heartbeat) this.heartbeatAt = now + HEARTBEAT_MS;
    for (const gate of open) gate.opened(now);
    const topics = (list: Gate[]): string[] => list.map((gate) => gate.topic);
    return this.session
      .query(
        this.statements.moveGates(topics(open), topics(close), topics(wake)),
        LISTEN_TIMEOUT_MS,
      )
      .pipe(
        tap(([result]) => {
          for (const { topic, state } of (result?.rows ?? []) as {
            topic: string;
            state: GateState;
          }[]) {
            this.gates.get(topic)?.became(state, performance.now());
          }
          if (leaving) this.handover = 'done';
        }),
      );
  }
}
