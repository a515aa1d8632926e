import * as v from 'valibot';
import { toMilliseconds } from '../../options/duration.js';

export const instant: v.GenericSchema<unknown, Date> = v.pipe(
  v.unknown(),
  v.transform((value) =>
    typeof value === 'string' && /[a-z]$/.test(value) && toMilliseconds(value) >= 0
      ? new Date(Date.now() - toMilliseconds(value))
      : new Date(value as Date),
  ),
  v.date('must be a time'),
);
