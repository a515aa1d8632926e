const QUIET_MS = 60_000;
const MAX_FOLLOWED = 1000;

interface Spell {
  failures: number;
  quietAt: number;
  /** The messages that have yet to succeed; undefined if only quiet can end the spell. */
  failing: Set<string> | undefined;
}

/**
 * The periods in which a subscription's handler fails. One ends when all that failed has succeeded,
 * or with a success after a quiet minute, since another instance may have taken the retries. One
 * that follows another closely needs the quiet minute, so a flaky handler does not fill the log.
 */
export class FailureSpells {
  private readonly spells = new Map<string, Spell>();
  private readonly endedAt = new Map<string, number>();

  /** True if a spell begins with this failure. */
  failed(subscription: string, messageId: string, delayMs: number): boolean {
    const now = performance.now();
    const known = this.spells.get(subscription);
    const flaky = now - (this.endedAt.get(subscription) ?? -Infinity) < QUIET_MS;
    const spell = known ?? { failures: 0, quietAt: 0, failing: flaky ? undefined : new Set() };
    spell.failures++;
    spell.quietAt = Math.max(spell.quietAt, now + delayMs + QUIET_MS);
    if ((spell.failing?.add(messageId).size ?? 0) > MAX_FOLLOWED) spell.failing = undefined;
    this.spells.set(subscription, spell);
    return !known;
  }

  /** The spell's number of failures, if it ends with this success. */
  succeeded(subscription: string, messageId: string): number | undefined {
    const spell = this.spells.get(subscription);
    if (!spell) return undefined;
    spell.failing?.delete(messageId);
    if (spell.failing?.size !== 0 && performance.now() < spell.quietAt) return undefined;
    this.spells.delete(subscription);
    this.endedAt.set(subscription, performance.now());
    return spell.failures;
  }

  /** A dead letter is retried no more, so the next success need not wait for it. */
  gaveUp(subscription: string, messageId: string): void {
    this.spells.get(subscription)?.failing?.delete(messageId);
  }
}
