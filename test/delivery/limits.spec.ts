import { setTimeout as sleep } from 'node:timers/promises';
import { ascending, createStage, fail, Latch, range, record, subscribe } from './stage/index.js';
import { until } from '../support/index.js';

describe('rateLimit', () => {
  it('holds across instances, and lets each window follow with no poll', async () => {
    const stage = await createStage();
    const worker = record<number>({ rateLimit: { max: 5, per: 300 } });
    const app = await stage.start([worker]);
    await stage.start([worker]);
    await stage.start([worker]);
    const start = Date.now();
    await app.publishAll(range(25), (n) => ({ key: n % 2 ? `k${n % 3}` : undefined }));
    await stage.untilEmpty();

    expect(ascending(worker.started)).toEqual(range(25));
    const early = worker.runs.filter((run, n) => run.startedAt < start + 300 * Math.floor(n / 5));
    expect(early).toEqual([]);
  });

  it('counts retries, survives a restart, and spares other subscriptions', async () => {
    const stage = await createStage();
    const limited = record({ rateLimit: { max: 4, per: '1h' }, retry: { delay: 0 } }, () => fail());
    const free = record({ name: 'free' });
    const first = await stage.start([limited, free]);
    await first.publish('failing');
    await limited.run(4);
    await first.close();
    await (await stage.start([limited, free])).publishAll(range(20));
    await free.untilHandled(19);
    expect(limited.attempts).toEqual([1, 2, 3, 4]);
  });

  it("counts a batch handler's messages when they start, not while they wait for it", async () => {
    const stage = await createStage();
    const latch = new Latch();
    const starts: number[] = [];
    const options = { concurrency: 1, batch: { size: 100 }, rateLimit: { max: 5, per: 200 } };
    const worker = subscribe(options, async (payloads: number[]) => {
      starts.push(payloads.length);
      await latch.opened;
    });
    await (await stage.start([worker])).publishAll(range(20));
    await until(() => starts.length > 0);
    await sleep(700);
    latch.open();
    await stage.untilEmpty();
    expect(Math.max(...starts)).toBe(5);
  });
});

describe('concurrency', () => {
  it('is reached and never passed, and leaves the rest to another instance', async () => {
    const stage = await createStage();
    const latch = new Latch();
    const workers = [3, 4].map((concurrency) =>
      record({ concurrency }, () => latch.opened.then(() => sleep(1))),
    );
    for (const worker of workers) await stage.start([worker]);
    await (await stage.start()).publishAll(range(200));
    await until(() => workers.flatMap(({ runs }) => runs).length === 7);
    latch.open();
    await stage.untilEmpty();
    expect(workers.map(({ peak }) => peak)).toEqual([3, 4]);
  });

  it('lets quick messages pass one that is slow', async () => {
    const stage = await createStage();
    const latch = new Latch();
    const worker = record({ concurrency: 2 }, (n) => n === 0 && latch.opened);
    await (await stage.start([worker])).publishAll(range(500));
    await until(async () => (await stage.count('outbox.deliveries')) === 1);
    expect(worker.handled).toHaveLength(499);
  });
});
