import type { GraphileSettings } from '../contenders/graphile-worker.js';
import type { BossSettings } from '../contenders/pg-boss.js';
import { BEST_PEER, type Row } from '../row.js';
import { boss, graphile, ours, rateLine } from './entrants.js';
import { draining } from './throughput.js';

const COUNT = 100_000;
const NO_KEYS = 'ours without keys';
const SHARE_OF_NO_KEYS = { against: NO_KEYS, atLeast: 0.3 };

interface PeerPlan<Settings> {
  /** A smaller backlog where the whole one would take it too long. */
  readonly count: number;
  readonly tried: Settings[];
}

function keysRow(
  keys: number,
  forGraphile: PeerPlan<GraphileSettings>,
  forBoss: PeerPlan<Pick<BossSettings, 'workers' | 'batchSize'>>,
): Row {
  const remark = (count: number): string | undefined =>
    count === COUNT
      ? undefined
      : `${count.toLocaleString('en')} messages${count < keys ? ', and so as many keys' : ''}`;
  const fifo = forBoss.tried.map((settings): BossSettings => ({
    ...settings,
    notify: false,
    policy: 'key_strict_fifo',
  }));
  const sharesKeys = keys < COUNT;
  return {
    name: `keys-${keys}`,
    entrants: [
      ours(draining({ count: COUNT, keys })),
      ...graphile(
        draining({ count: forGraphile.count, keys }),
        forGraphile.tried,
        remark(forGraphile.count),
      ),
      ...boss(draining({ count: forBoss.count, keys }), fifo, remark(forBoss.count)),
      ...(sharesKeys ? [{ ...ours(draining({ count: COUNT })), label: NO_KEYS }] : []),
    ],
    lines: [
      rateLine(
        `Drain 100,000 in order, ${keys === 1 ? 'one key' : `${keys.toLocaleString('en')} keys`}`,
        { against: BEST_PEER, atLeast: 5 },
        ...(sharesKeys ? [SHARE_OF_NO_KEYS] : []),
      ),
    ],
  };
}

const unbatched = (concurrency: number): GraphileSettings => ({
  concurrency,
  localQueue: -1,
  batchDelay: -1,
  pollInterval: 1,
});
const batched = (localQueue: number): GraphileSettings => ({
  concurrency: 24,
  localQueue,
  batchDelay: 0,
  pollInterval: 1,
});

export const keyRows: Row[] = [
  keysRow(
    1,
    { count: 300, tried: [unbatched(1), unbatched(4)] },
    { count: 300, tried: [{ workers: 1, batchSize: 1 }] },
  ),
  keysRow(
    1000,
    { count: COUNT, tried: [batched(250), batched(500), batched(1000)] },
    {
      count: 30_000,
      tried: [
        { workers: 1, batchSize: 1000 },
        { workers: 2, batchSize: 500 },
      ],
    },
  ),
  keysRow(
    100_000,
    { count: COUNT, tried: [batched(10_000), batched(2000)] },
    {
      count: 30_000,
      tried: [
        { workers: 1, batchSize: 5000 },
        { workers: 2, batchSize: 1000 },
      ],
    },
  ),
];
