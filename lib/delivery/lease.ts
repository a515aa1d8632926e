import { mentions } from '../error-chain.js';
import { LeaseLostError } from '../errors.js';
import { Delivery } from '../handling/delivery.js';
import type { Outcome } from '../handling/outcome.js';
import type { ClaimedMessage } from '../store/read-claim.js';
import { LEASE_LOST_MESSAGE } from '../store/schema/settle-functions.js';

/** Runs the statement of `complete` in the app's transaction. */
export type Completer = (tx: unknown, token: string, seq: number) => Promise<unknown>;

/** An outcome that waits to be written. */
export interface Settlement {
  readonly delivery: LeasedDelivery;
  readonly outcome: Outcome;
  readonly durationMs: number;
  /** It went out in a statement that got no answer, so it may have been applied. */
  inDoubt: boolean;
}

/** What this process knows of one claim. */
export class Lease {
  /** Those with no outcome yet, whether waiting or running. */
  readonly unfinished = new Set<LeasedDelivery>();
  readonly unwritten: Settlement[] = [];
  /** What was claimed, until it has been read. */
  unread: { readonly count: number; readonly bytes: number } | undefined;
  /** Puts off writing outcomes again while the database finds their rows locked. */
  writeAt = 0;
  /** The generation that last confirmed the lease. */
  generation = 0;
  /** By this process's clock, counted from before the statement was sent, so never too late. */
  validUntil = 0;
  renewAt = 0;
  readAt = Infinity;

  constructor(
    readonly token: string,
    readonly completer: Completer,
  ) {}

  confirm(generation: number, sentAt: number, leaseMs: number): void {
    this.generation = generation;
    this.validUntil = sentAt + leaseMs;
    this.renewAt = sentAt + leaseMs / 3;
  }
}

export class LeasedDelivery extends Delivery<ClaimedMessage> {
  state: 'waiting' | 'running' | 'finished' = 'waiting';
  /** The next message of this key in the same claim, which may start once this one is handled. */
  follower: LeasedDelivery | undefined = undefined;
  /** The generation in which its handler started. */
  startedIn = 0;
  /** The handler called `complete`; only the database knows whether that committed. */
  completing = false;

  constructor(
    stored: ClaimedMessage,
    subscription: string,
    readonly lease: Lease,
  ) {
    super(stored, subscription);
  }

  async complete(tx: unknown): Promise<void> {
    this.completing = true;
    try {
      // Sent even if the lease is known to be lost: its failure is what keeps `tx` from committing.
      await this.lease.completer(tx, this.lease.token, this.stored.seq);
    } catch (error) {
      if (!mentions(error, LEASE_LOST_MESSAGE)) throw error;
      throw new LeaseLostError(
        `Message ${this.stored.id} cannot be completed: its lease is gone, or it is complete already`,
        { cause: error },
      );
    }
  }
}
