import { LeaseLostError } from '../errors.js';
import { RELEASED } from '../handling/outcome.js';
import type { ClaimSizer } from './claim-sizer.js';
import type { Holdings } from './holdings.js';

/** A claim is sized for a fraction of this. What still waits by then is better off elsewhere. */
const MAX_WAIT_MS = 1000;

/** Enforces the limits that must hold even while the database does not answer. */
export class LeaseWatch {
  readonly intervalMs: number;
  private checkedAt = performance.now();
  private patientUntil = 0;

  constructor(
    private readonly holdings: Holdings,
    private readonly sizer: ClaimSizer,
    private readonly leaseMs: number,
  ) {
    this.intervalMs = Math.min(leaseMs / 4, 250);
  }

  check(now: number): void {
    // If this process stalled, a renewal gets to say whether the lease is really gone. Else a
    // handler that blocks the event loop would be interrupted, and so retried for free, for ever.
    if (now > this.checkedAt + this.leaseMs / 2) this.patientUntil = now + this.leaseMs / 2;
    this.checkedAt = now;
    for (const lease of this.holdings.leases.values()) {
      if (now > lease.readAt + MAX_WAIT_MS && this.holdings.releaseWaiting(lease) > 0) {
        this.sizer.observeStall(MAX_WAIT_MS);
      }
      if (now < Math.max(lease.validUntil, this.patientUntil)) continue;
      for (const delivery of lease.unfinished) {
        if (delivery.state !== 'running' || delivery.interruption) continue;
        delivery.interrupt(new LeaseLostError('The lease ran out before it could be renewed'));
      }
    }
  }

  /** Aborts the handlers that are still running and releases their messages. Gives how many. */
  abandonRunning(reason: Error): number {
    const running = [...this.holdings.leases.values()].flatMap((lease) => [...lease.unfinished]);
    for (const delivery of running) {
      this.holdings.finish(delivery, RELEASED);
      delivery.interrupt(reason);
    }
    return running.length;
  }
}
