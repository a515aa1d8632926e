const MAX_SKIPS = 30;

/**
 * When this process publishes to one of its own sleeping subscribers, the commit usually follows at
 * once. A claim that is sent then and waits for that commit on the server saves the notification's
 * round trip. One that finds nothing was a waste, so each miss in a row lets one more chance pass.
 */
export class Anticipation {
  private asked = false;
  private skips = 0;
  private misses = 0;

  /** Whether this publish is to be anticipated. */
  offer(): boolean {
    if (this.skips === 0) return (this.asked = true);
    this.skips--;
    return false;
  }

  /** Whether the claim that is being made should wait for a commit. */
  take(): boolean {
    const { asked } = this;
    this.asked = false;
    return asked;
  }

  observe(found: boolean): void {
    if (found) this.misses = 0;
    else this.skips = Math.min(this.misses++, MAX_SKIPS);
  }
}
