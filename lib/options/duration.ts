import ms from 'ms';

/** Milliseconds, or text such as `'250ms'`, `'30s'` or `'1.5 hours'`. */
export type Duration = number | string;

/** The longest delay that a Node.js timer accepts, about 24 days. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** The longest that anything stored may wait: a hundred years. */
export const MAX_DELAY_MS = 100 * 365 * 24 * 3_600_000;

/** The duration in milliseconds, or NaN if it is not one. */
export function toMilliseconds(duration: unknown): number {
  if (typeof duration === 'number') return duration;
  if (typeof duration !== 'string' || duration.trim() === '') return NaN;
  return ms(duration.trim() as ms.StringValue) ?? NaN;
}
