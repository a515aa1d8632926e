import { randomUUID } from 'node:crypto';

const REMEMBERED = 32;

/**
 * Makes lease tokens, and remembers the latest. After a lost connection the database may have a
 * lease that this worker does not: the claim's answer never came, or a failover undid the write
 * that ended it. Disowning those returns their messages at once, and not as a crash.
 */
export class TokenMemory {
  private readonly recent: string[] = [];
  private readonly doubted = new Set<string>();
  private doubtedUntil = Infinity;

  constructor(private readonly leaseMs: number) {}

  issue(): string {
    const token = randomUUID();
    if (this.recent.push(token) > REMEMBERED) this.recent.shift();
    return token;
  }

  /** The latest tokens, and these. */
  doubt(tokens: readonly string[]): void {
    for (const token of [...this.recent.splice(0), ...tokens]) this.doubted.add(token);
    this.doubtedUntil = Infinity;
  }

  /** An abandoned claim can still reach the server late, so the doubt lasts as long as its lease would. */
  written(now: number): void {
    if (now > this.doubtedUntil) this.doubted.clear();
    this.doubtedUntil = Math.min(this.doubtedUntil, now + this.leaseMs);
  }

  get unwritten(): boolean {
    return this.doubted.size > 0 && this.doubtedUntil === Infinity;
  }

  disowned(held: { has(token: string): boolean }): string[] {
    return [...this.doubted].filter((token) => !held.has(token)).slice(-8 * REMEMBERED);
  }
}
