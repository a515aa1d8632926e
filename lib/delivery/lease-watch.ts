import { LeaseLostError } from '../errors.js';
import { RELEASED } from '../handling/outcome.js';
import type { Holdings } from './holdings.js';

/** A claim is sized for a fraction of this. What still waits by then is better off elsewhere. */
const MAX_WAIT_MS = 1000;

/** Enforces the limits that must hold even while the database does not answer. */
export function watchLeases(holdings: Holdings, now: number): void {
  for (const lease of holdings.leases.values()) {
    if (now > lease.claimedAt + MAX_WAIT_MS) holdings.releaseWaiting(lease);
    if (now < lease.validUntil) continue;
    for (const delivery of lease.unfinished) {
      if (delivery.state !== 'running' || delivery.interruption) continue;
      delivery.interrupt(new LeaseLostError('The lease ran out before it could be renewed'));
    }
  }
}

/** Aborts the handlers that are still running and releases their messages. Gives how many. */
export function abandonRunning(holdings: Holdings, reason: Error): number {
  const running = [...holdings.leases.values()].flatMap((lease) => [...lease.unfinished]);
  for (const delivery of running) {
    holdings.finish(delivery, RELEASED);
    delivery.interrupt(reason);
  }
  return running.length;
}
