/** Longer than the longest reconnect backoff, so every live worker gets to renew first. */
const GRACE_MS = 3000;

/**
 * Leases run out during a database outage though their workers are well. For a moment after one,
 * expired leases are left alone, so that the outage counts as no crash and causes no duplicate.
 */
export class OutageGrace {
  private until = 0;

  get active(): boolean {
    return performance.now() < this.until;
  }

  outageBegan(): void {
    this.until = Infinity;
  }

  outageEnded(): void {
    this.until = performance.now() + GRACE_MS;
  }
}
