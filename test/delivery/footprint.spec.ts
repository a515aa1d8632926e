import { startRelay, until } from '../support/index.js';
import {
  ascending,
  createStage,
  fail,
  Latch,
  NAME,
  range,
  record,
  roundTripsDuring,
} from './stage/index.js';

/** Heartbeats and a look at a locked row every 50 ms stay well under this; a busy loop does not. */
const CALM_ROUND_TRIPS_A_SECOND = 80;

async function stageWithRelay() {
  const stage = await createStage();
  const relay = await startRelay(stage.url);
  return {
    stage,
    relay,
    relayed: { connectionString: relay.url },
    expectCalm: async () => {
      await roundTripsDuring(relay, 200);
      expect(await roundTripsDuring(relay, 1000)).toBeLessThan(CALM_ROUND_TRIPS_A_SECOND);
    },
  };
}

describe('fifty subscribers', () => {
  it('share a constant number of connections, and of statements when idle', async () => {
    const { stage, relay, relayed } = await stageWithRelay();
    const workers = range(50).map((n) =>
      record({ name: `worker ${n}`, topics: `topic ${n}`, concurrency: 100 }),
    );
    const publisher = await stage.start();
    await stage.start(workers, { ...relayed, pollInterval: 200 });
    await publisher.publishAll(range(2000), (n) => ({ topic: `topic ${n % 50}` }));
    let peak = 0;
    await until(() => {
      peak = Math.max(peak, relay.links.filter((link) => link.open).length);
      return workers.every((worker) => worker.handled.length === 40);
    });
    await stage.untilEmpty();
    await until(async () => (await roundTripsDuring(relay, 100)) === 0);

    expect(peak).toBeLessThanOrEqual(8);
    expect(await roundTripsDuring(relay, 1000)).toBeLessThan(20);
  });
});

describe('a subscriber with nothing that it may start does not spin', () => {
  it.each([
    ['one ready message', 1, 1, {}],
    ['more ready messages than it has room for', 10, 25, {}],
    ['the heads of keys', 10, 25, { keyed: true }],
    ['due timers', 10, 25, { delay: 1 }],
  ])(
    'while a publisher has locked %s',
    async (_, concurrency, count, kind: { keyed?: boolean; delay?: number }) => {
      const { stage, relayed, expectCalm } = await stageWithRelay();
      const worker = record<number>({ concurrency });
      await (await stage.start([worker])).close();
      const publisher = await stage.start();
      const options = (n: number) => ({
        dedupeId: `d${n}`,
        key: kind.keyed ? `k${n}` : undefined,
        delay: kind.delay,
      });
      await publisher.publishAll(range(count), options);
      const tx = await stage.begin();
      for (const n of range(count)) await publisher.publish(n, { ...options(n), tx });
      await stage.start([worker], relayed);

      await expectCalm();
      await publisher.publish(count);
      await worker.untilHandled(count);
      await tx.query('commit');
      await stage.untilEmpty();
      expect(ascending(worker.started)).toEqual(range(count + 1));
    },
  );

  it('while keys are backing off, held by dead letters, or running', async () => {
    const { stage, relayed, expectCalm } = await stageWithRelay();
    const latch = new Latch();
    const retry = (error: unknown) => error === 0 && '1h';
    const worker = record<number>({ retry }, (n) => (n < 2 ? fail(n) : latch.opened));
    const app = await stage.start([worker], relayed);
    await app.publishAll(range(900), (n) => ({ key: `k${n % 3}` }));
    await worker.run(3);
    await expectCalm();
    expect(worker.started).toHaveLength(3);
  });

  it('at its rate limit', async () => {
    const { stage, relayed, expectCalm } = await stageWithRelay();
    const worker = record({ rateLimit: { max: 3, per: '1h' } });
    await (await stage.start([worker], relayed)).publishAll(range(50));
    await worker.run(3);
    await expectCalm();
    expect(worker.started).toHaveLength(3);
  });

  it('while it is paused', async () => {
    const { stage, relayed, expectCalm } = await stageWithRelay();
    const worker = record();
    const app = await stage.start([worker], relayed);
    await app.admin.pause(NAME);
    await app.publishAll(range(50), (n) => ({ delay: n }));
    await expectCalm();
    expect(worker.started).toEqual([]);
  });
});
