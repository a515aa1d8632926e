import { setTimeout as sleep } from 'node:timers/promises';

type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>;

/** Polls until `condition` gives a truthy value, and returns it. A throw ends the wait. */
export async function until<T>(
  condition: () => T | Promise<T>,
  { timeoutMs = 20_000, intervalMs = 10 }: { timeoutMs?: number; intervalMs?: number } = {},
): Promise<Truthy<T>> {
  // Made before the first await, so that its stack leads to the caller.
  const timedOut = new Error(`Still false after ${timeoutMs} ms: ${condition.toString()}`);
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const value = await condition();
    if (value) return value as Truthy<T>;
    if (performance.now() > deadline) throw timedOut;
    await sleep(intervalMs);
  }
}
