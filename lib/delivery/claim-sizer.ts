import type { SubscriberSettings } from '../options/subscriber-options.js';

const MAX_CLAIM = 2000;
const MAX_AHEAD = 2 * MAX_CLAIM;
export const MAX_CLAIM_BYTES = 8 * 2 ** 20;

export interface Load {
  /** Messages that are claimed and not started. */
  readonly waiting: number;
  readonly waitingBytes: number;
  readonly busyWorkers: number;
}

/**
 * Sizes claims so that handlers stay busy for the next few round trips and no longer. Fast handlers
 * get thousands; slow ones take nothing that another instance could start.
 */
export class ClaimSizer {
  private readonly slots: number;
  private handlerMs: number | undefined;
  private roundTripMs = 0;

  constructor(
    private readonly settings: Pick<SubscriberSettings, 'concurrency' | 'batch' | 'rateLimit'>,
  ) {
    this.slots = settings.concurrency * (settings.batch?.size ?? 1);
  }

  observeHandler(ms: number): void {
    this.handlerMs =
      this.handlerMs === undefined ? ms : this.handlerMs + (ms - this.handlerMs) / 16;
  }

  /** Handlers that have not finished yet are already slower than this. */
  observeStall(ms: number): void {
    this.handlerMs = Math.max(this.handlerMs ?? 0, ms);
  }

  observeRoundTrip(ms: number): void {
    this.roundTripMs += (ms - this.roundTripMs) / 4;
  }

  /** How many to claim beside those held. Zero or less for none. */
  limit(load: Load): number {
    if (load.waitingBytes > MAX_CLAIM_BYTES) return 0;
    return Math.min(this.room(load), Math.max(MAX_CLAIM, this.settings.batch?.size ?? 0));
  }

  /** Whether so much is waiting that an exchange now would settle and claim only a few. */
  stocked(load: Load): boolean {
    return load.waiting > 0 && this.room(load) < Math.min(this.ahead(), MAX_CLAIM) / 2;
  }

  /** How many of one key: they run one after another, whatever the concurrency. */
  run(): number {
    return Math.min(1 + Math.floor(this.turnsAhead()), MAX_CLAIM);
  }

  private room({ waiting, busyWorkers }: Load): number {
    // A worker takes nothing more until its batch is done, however small that is.
    return this.slots + this.ahead() - waiting - busyWorkers * (this.settings.batch?.size ?? 1);
  }

  private ahead(): number {
    return Math.min(Math.floor(this.slots * this.turnsAhead()), MAX_AHEAD);
  }

  /** How many times a slot will fall free before a later claim could arrive. */
  private turnsAhead(): number {
    // A rate limit counts claims, so a claimed message has to start at once.
    if (this.handlerMs === undefined || this.settings.rateLimit) return 0;
    const horizonMs = Math.min(Math.max(4 * this.roundTripMs, 40), 250);
    return horizonMs / Math.max(this.handlerMs, 0.001);
  }
}
