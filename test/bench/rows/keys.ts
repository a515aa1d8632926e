import type { GraphileSettings } from '../contenders/graphile-worker.js';
import type { BossSettings } from '../contenders/pg-boss.js';
import { BEST_PEER, type Row } from '../row.js';
import { boss, graphile, ours, rateLine } from './entrants.js';
import { draining } from './throughput.js';

const COUNT = 100_000;
const NO_KEYS = 'ours without keys';
const SHARE_OF_NO_KEYS = { against: NO_KEYS, atLeast: 0.3 };

interface Slower<Settings> {
  /** A backlog that it drains in a second or two. */
  readonly count: number;
  readonly tried: Settings[];
}

function keysRow(
  keys: number,
  slowGraphile: Slower<GraphileSettings>,
  slowBoss: Slower<Pick<BossSettings, 'workers' | 'batchSize'>>,
): Row {
  const remark = (count: number): string =>
    `${count.toLocaleString('en')} messages${count < keys ? ', and so as many keys' : ''}`;
  const fifo = slowBoss.tried.map((settings): BossSettings => ({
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
        draining({ count: slowGraphile.count, keys }),
        slowGraphile.tried,
        remark(slowGraphile.count),
      ),
      ...boss(draining({ count: slowBoss.count, keys }), fifo, remark(slowBoss.count)),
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
});
const batched = (localQueue: number): GraphileSettings => ({
  concurrency: 24,
  localQueue,
  batchDelay: 0,
});

export const keyRows: Row[] = [
  keysRow(
    1,
    { count: 500, tried: [unbatched(1), unbatched(4)] },
    { count: 300, tried: [{ workers: 1, batchSize: 1 }] },
  ),
  keysRow(
    1000,
    { count: 5000, tried: [batched(500), batched(100), unbatched(8)] },
    {
      count: 10_000,
      tried: [
        { workers: 1, batchSize: 1000 },
        { workers: 2, batchSize: 500 },
      ],
    },
  ),
  keysRow(
    100_000,
    { count: 5000, tried: [batched(500), batched(2000)] },
    {
      count: 10_000,
      tried: [
        { workers: 1, batchSize: 5000 },
        { workers: 2, batchSize: 1000 },
      ],
    },
  ),
];
