import fc from 'fast-check';
import { backoff } from '../lib/backoff.js';

it('grows by the factor up to the longest wait', () => {
  const policy = { delay: 50, factor: 2, maxDelay: 300, jitter: 0 };
  expect([1, 2, 3, 4, 5000].map((n) => backoff(n, policy))).toEqual([50, 100, 200, 300, 300]);
});

it('still spreads waits out at the longest wait', () => {
  const policy = { delay: 1000, factor: 2, maxDelay: 1000, jitter: 0.2 };
  const waits = Array.from({ length: 200 }, () => backoff(9, policy));
  expect(new Set(waits).size).toBeGreaterThan(20);
  expect(Math.min(...waits)).toBeGreaterThanOrEqual(800);
});

it('gives a whole number from zero to the longest wait, for any policy', () => {
  const policy = fc.record({
    delay: fc.nat(),
    factor: fc.double({ min: 1, max: 1000, noNaN: true }),
    maxDelay: fc.nat(),
    jitter: fc.double({ min: 0, max: 1, noNaN: true }),
  });
  const inRange = fc.property(fc.integer({ min: 1 }), policy, (failures, given) => {
    const wait = backoff(failures, given);
    return Number.isInteger(wait) && wait >= 0 && wait <= given.maxDelay;
  });
  fc.assert(inRange, { seed: 1, numRuns: 1000 });
});
