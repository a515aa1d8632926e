import type { SubscriberSettings } from '../options/subscriber-options.js';
import type { ClaimReply, ClaimRequest } from '../store/exchange.js';
import { Anticipation } from './anticipation.js';
import { ClaimCursor } from './claim-cursor.js';
import { ClaimSizer, MAX_CLAIM_BYTES } from './claim-sizer.js';
import type { Holdings } from './holdings.js';
import type { Quarantine } from './quarantine.js';
import { TokenMemory } from './token-memory.js';

/** Plans a subscriber's claims: whether, from where, and how many. */
export class Claimer {
  readonly cursor = new ClaimCursor();
  readonly sizer: ClaimSizer;
  readonly tokens: TokenMemory;
  /** Messages claimed so far. */
  claimed = 0;
  private readonly anticipation = new Anticipation();
  /** The last claim's keys came up again and again, so what follows is likely more of the same. */
  private keysRepeat = false;
  private mode: 'normal' | 'suspects' | 'stopped' = 'normal';

  constructor(
    private readonly settings: SubscriberSettings,
    private readonly topics: readonly string[],
    private readonly holdings: Holdings,
    private readonly quarantine: Quarantine,
    private readonly onQuarantineTurn: () => void,
  ) {
    this.sizer = new ClaimSizer(settings);
    this.tokens = new TokenMemory(settings.lease);
  }

  /** Has room for messages, and knows of none. */
  get hungry(): boolean {
    return this.cursor.caughtUp && this.limit() > 0;
  }

  get stopped(): boolean {
    return this.mode === 'stopped';
  }

  dueAt(): number {
    return this.limit() > 0 ? this.cursor.dueAt : Infinity;
  }

  /** This process has published to one of the topics. True if that makes a claim due. */
  anticipate(now: number): boolean {
    if (!this.hungry || !this.anticipation.offer()) return false;
    this.cursor.wake(now);
    return true;
  }

  request(now: number, endExpiredLeases: boolean): ClaimRequest {
    const { maxDeliveries, rateLimit } = this.settings;
    return {
      token: this.tokens.issue(),
      topics: this.topics,
      ...this.cursor.begin(now),
      awaitCommit: this.anticipation.take(),
      limit: this.limit(),
      run: this.sizer.run(),
      maxBytes: MAX_CLAIM_BYTES,
      // The last delivery must be alone, or the message could not be blamed.
      suspectAt: Math.min(Math.max(maxDeliveries - 1, 1), 2),
      alone: this.mode === 'suspects',
      maxDeliveries: endExpiredLeases ? maxDeliveries : undefined,
      // Handlers start a varying moment after their claim, so the window is kept a little wider.
      rateLimit: rateLimit && {
        max: rateLimit.max,
        per: rateLimit.per + Math.min(rateLimit.per / 20, 25),
      },
    };
  }

  apply(request: ClaimRequest, reply: ClaimReply, now: number): void {
    this.claimed += reply.count ?? 0;
    this.cursor.end(request, reply, now);
    if (request.awaitCommit) this.anticipation.observe(Boolean(reply.count));
    this.keysRepeat = 2 * (reply.keysInOrder ?? Infinity) <= (reply.count ?? 0);
    if (this.stopped) return;
    this.mode = reply.suspect ? 'suspects' : 'normal';
    // Only a further claim finds out that the last suspect is done.
    if (reply.suspect) this.cursor.wake(now);
    else this.quarantine.leave(this.onQuarantineTurn);
  }

  stop(): void {
    this.mode = 'stopped';
    this.quarantine.leave(this.onQuarantineTurn);
  }

  private limit(): number {
    // Those keys are running, so a claim ahead would scan the whole backlog for nothing.
    if (this.keysRepeat && this.holdings.startable) return 0;
    if (this.mode === 'normal') return this.sizer.limit(this.holdings);
    const idle = this.holdings.waiting + this.holdings.busyWorkers === 0;
    return this.mode === 'suspects' && idle && this.quarantine.enter(this.onQuarantineTurn) ? 1 : 0;
  }
}
