import type { GateState } from '../../store/wake-statements.js';

/** Two for each notification from a crowded commit, less one for each other. */
const CROWDING_LIMIT = 8;
const BURST_LIMIT = 32;
const BURST_WINDOW_MS = 40;
const MIN_QUIET_MS = 50;
const MAX_QUIET_MS = 1000;

/** A subscriber, as its topics' gates see it. */
export interface Sleeper {
  readonly claimer: { readonly hungry: boolean; readonly claimed: number };
  wake(): void;
  anticipate(): void;
}

/**
 * One topic's gate, from this process's side. While it is closed (held by this process, or covered
 * by another) publishers notify. Under heavy publishing it opens: they stop, and subscribers poll.
 */
export class Gate {
  state: GateState = 'open';
  /** Held, and notifications have become a burden. */
  overrun = false;
  private crowding = 0;
  private burst = { since: 0, count: 0 };
  private closedAt = -Infinity;
  private quietMs = 0;
  private watch = { since: 0, polls: 0, claimed: 0 };
  private lastFound = 0;

  constructor(
    readonly topic: string,
    private readonly sleepers: readonly Sleeper[],
  ) {}

  notified(crowded: boolean, now: number): void {
    this.wakeAll();
    if (this.state !== 'held') return;
    this.crowding = Math.max(this.crowding + (crowded ? 2 : -1), 0);
    if (now > this.burst.since + BURST_WINDOW_MS) this.burst = { since: now, count: 0 };
    this.overrun ||= ++this.burst.count >= BURST_LIMIT || this.crowding >= CROWDING_LIMIT;
  }

  /** This process has published, and will notify when it commits if the gate is still closed. */
  published(): void {
    if (this.state === 'open') return;
    for (const sleeper of this.sleepers) sleeper.anticipate();
  }

  opened(now: number): void {
    if (this.state === 'open') return;
    // Publishing that brings this process nothing, as of timers, would else close it again and again.
    const relapse = now < this.closedAt + MAX_QUIET_MS && this.lastFound === 0;
    this.quietMs = Math.min(Math.max(relapse ? 2 * this.quietMs : 0, MIN_QUIET_MS), MAX_QUIET_MS);
    this.state = 'open';
    this.overrun = false;
    this.crowding = 0;
    this.watch = { since: now, polls: 0, claimed: this.claimed() };
  }

  /** Polls for an open gate's subscribers; true once they find so little that it should close. */
  poll(now: number): boolean {
    const hungry = this.sleepers.filter(({ claimer }) => claimer.hungry);
    for (const sleeper of hungry) sleeper.wake();
    if (now < this.watch.since + this.quietMs) {
      this.watch.polls++;
      return false;
    }
    const { polls, claimed } = this.watch;
    this.watch = { since: now, polls: 1, claimed: this.claimed() };
    this.lastFound = this.watch.claimed - claimed;
    return hungry.length > 0 && this.lastFound <= polls * this.sleepers.length;
  }

  /** The answer to an attempt to close it. */
  became(state: GateState, now: number): void {
    if (state === this.state) return;
    if (state === 'open') return this.opened(now);
    this.state = state;
    this.closedAt = now;
    // Whatever was committed in silence is visible by now.
    this.wakeAll();
  }

  wakeAll(): void {
    for (const sleeper of this.sleepers) sleeper.wake();
  }

  private claimed(): number {
    return this.sleepers.reduce((sum, { claimer }) => sum + claimer.claimed, 0);
  }
}
