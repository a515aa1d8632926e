import type { Pair } from './pair.js';

/** Ways for a primary to go, after each of which its standby is promoted. */
export const FAULTS = {
  kill: ({ primary }: Pair) => primary.kill(),
  blackhole: async ({ front }: Pair) => void front.blackhole(),
  'frozen server': async ({ primary }: Pair) => primary.freeze(),
  'clean switchover': ({ primary }: Pair) => primary.stop('fast'),
};
