import type { ClaimReply, ClaimRequest } from '../store/exchange.js';

/** Rescans get at most a tenth of the time. */
const RESCAN_COST_FACTOR = 10;
const MAX_RESCAN_WAIT_MS = 5000;
const REVISIT_WAIT_MS = 50;
const RESCAN_INTERVAL_UNDER_BACKLOG_MS = 250;
/** What scanning costs for each message that it finds, which is no waste. */
const USEFUL_MS_PER_MESSAGE = 0.002;
/** The same where the scan has spared the claim from looking up each key's head. */
const USEFUL_MS_PER_KEYED_MESSAGE = 0.005;

export type Scan = Pick<ClaimRequest, 'after' | 'tidy' | 'freedKeys'>;

/**
 * Decides when a subscriber claims, and from where. Resuming from the last position steps over dead
 * rows and busy keys only once, but a late commit lands behind it. So the cursor rescans from the
 * start now and then, and goes to sleep only after a scan that ran from the start to the end.
 */
export class ClaimCursor {
  /** The last claim came up short, so only a wake-up brings more. */
  caughtUp = false;
  /** No claim has been answered since the last reset. */
  untried = true;
  private position = 0;
  private more = false;
  private wakeAt = 0;
  private haltedUntil = 0;
  private freedKeys: readonly string[] = [];
  /** Freed keys that the claim in flight was not told of. */
  private keptBack: readonly string[] = [];
  /** While a rescan is under way, the position that it has to regain. */
  private rescanUntil = 0;
  private rescannedAt = 0;
  private rescanAllowedAt = 0;
  /** The last scan ran from the start and found its keys in order, which only such a scan can. */
  private inOrder = false;

  /** When the next claim is due; Infinity until woken. */
  get dueAt(): number {
    return Math.max(this.more ? 0 : this.wakeAt, this.haltedUntil);
  }

  wake(at: number): void {
    this.wakeAt = Math.min(this.wakeAt, at);
  }

  free(keys: readonly string[]): void {
    if (keys.length === 0) return;
    this.freedKeys = this.freedKeys.concat(keys);
    this.wakeAt = 0;
  }

  /** Sequence values may have been issued again, or the last claim's answer was lost. */
  reset(): void {
    this.position = this.wakeAt = this.rescanUntil = this.haltedUntil = 0;
    this.untried = true;
  }

  begin(now: number): Scan {
    const mayRescan = now >= this.rescanAllowedAt;
    const overdue = now >= this.rescannedAt + RESCAN_INTERVAL_UNDER_BACKLOG_MS;
    const inOrder = mayRescan && this.inOrder;
    if (inOrder || (mayRescan && this.position >= this.rescanUntil && (overdue || !this.more))) {
      this.rescanUntil = inOrder ? 0 : this.position;
      this.rescannedAt = now;
      this.position = 0;
    }
    // Under a backlog they are many, and a claim that finds its keys in order has no use for them.
    const keptBack = inOrder && this.more;
    const freedKeys = keptBack ? [] : [...new Set(this.freedKeys)];
    this.keptBack = keptBack ? this.freedKeys : [];
    this.freedKeys = [];
    this.wakeAt = Infinity;
    return {
      after: this.position,
      tidy: this.position < this.rescanUntil,
      freedKeys: freedKeys.length > 0 ? freedKeys : undefined,
    };
  }

  end(scan: Scan, reply: ClaimReply, now: number): void {
    this.position = reply.position ?? this.position;
    this.untried = false;
    this.more = reply.more === true;
    this.caughtUp = !this.more && !reply.halted;
    const rescanned = scan.tidy || (this.inOrder && scan.after === 0);
    this.inOrder = Boolean(reply.keysInOrder);
    if (!this.inOrder) this.free(this.keptBack);
    if (rescanned) {
      const usefulMs = this.inOrder ? USEFUL_MS_PER_KEYED_MESSAGE : USEFUL_MS_PER_MESSAGE;
      const wastedMs = Math.max((reply.scanMs ?? 0) - (reply.count ?? 0) * usefulMs, 0);
      const allowedAt = Math.max(this.rescanAllowedAt, now) + wastedMs * RESCAN_COST_FACTOR;
      this.rescanAllowedAt = Math.min(allowedAt, now + MAX_RESCAN_WAIT_MS);
    }
    if (this.caughtUp) this.position = Math.max(this.position, this.rescanUntil);
    if (!this.more) this.rescanUntil = 0;
    if (reply.revisit) this.rescanAllowedAt = Math.max(this.rescanAllowedAt, now + REVISIT_WAIT_MS);
    if (reply.revisit || (this.caughtUp && scan.after > 0)) this.wake(this.rescanAllowedAt);
    if (typeof reply.wakeInMs === 'number') {
      this.wake(now + reply.wakeInMs);
      if (reply.halted) this.haltedUntil = now + reply.wakeInMs;
    }
  }
}
