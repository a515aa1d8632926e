import * as v from 'valibot';
import { encodeInstant } from '../../encoding/due-time.js';
import { toMilliseconds } from '../../options/duration.js';

/** A time as `publish` takes it, or a duration with a unit, which means that long ago. */
export const instant: v.GenericSchema<unknown, Date> = v.pipe(
  v.unknown(),
  v.transform(toDate),
  v.date(`must be a Date, a time with its zone like '2030-01-31T09:00:00Z', or an age like '2h'`),
);

function toDate(value: unknown): Date | undefined {
  const age = typeof value === 'string' ? value.trim().replace(/ ago$/i, '') : '';
  const ageMs = /[a-z]$/i.test(age) ? toMilliseconds(age) : NaN;
  try {
    return new Date(encodeInstant(ageMs >= 0 ? Math.max(Date.now() - ageMs, 0) : (value as Date)));
  } catch {
    return undefined;
  }
}
