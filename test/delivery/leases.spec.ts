import { setTimeout as sleep } from 'node:timers/promises';
import { LeaseLostError } from '../../lib/index.js';
import { startRelay, until } from '../support/index.js';
import { reported, spawnWorker } from './processes/spawn-worker.js';
import {
  ascending,
  createStage,
  fail,
  Latch,
  NAME,
  range,
  record,
  untilAborted,
} from './stage/index.js';

describe('leases', () => {
  it('runs each message once on two instances, though the work lasts many leases', async () => {
    const stage = await createStage();
    const expiredAtStart: number[] = [];
    const worker = record<number>({ lease: '1s', concurrency: 1 }, async (n) => {
      expiredAtStart.push(await stage.count('outbox.leases where expires_at < now()'));
      await sleep(n === 2 ? 5000 : 400);
    });
    const apps = [await stage.start([worker]), await stage.start([worker])] as const;
    await apps[0].publishAll(range(11));
    await stage.untilEmpty();

    expect(ascending(worker.started)).toEqual(range(11));
    expect(expiredAtStart).toEqual(Array(11).fill(0));
    expect(apps.flatMap((app) => app.eventsOf('lease-lost'))).toEqual([]);
  });

  it.each(['succeed', 'fail'])(
    'lets a frozen worker that wakes to %s change nothing, and tells it so',
    async (command) => {
      const stage = await createStage();
      const frozen = spawnWorker(stage.url, 'obey', { lease: '1s', retry: false });
      const id = await (await stage.start()).publish('contested');
      await reported(frozen, 'started');
      frozen.freeze();

      const latch = new Latch();
      const successor = record({}, () => latch.opened);
      await stage.start([successor]);
      const { message } = await successor.run();
      const before = await stage.query('select ctid, * from outbox.deliveries');
      frozen.thaw();
      await reported(frozen, 'aborted');
      frozen.send(command);
      await reported(frozen, 'ended');
      expect(await reported(frozen, 'lease-lost')).toMatchObject({ messageIds: [id] });
      await frozen.kill('SIGTERM');

      expect(await stage.query('select ctid, * from outbox.deliveries')).toEqual(before);
      expect(message).toMatchObject({ id, attempt: 1, signal: { aborted: false } });
      latch.open();
      await stage.untilEmpty();
      expect(successor.started).toEqual(['contested']);
      expect(await stage.count('outbox.dead_letters')).toBe(0);
    },
  );

  it('starts no buffered message on a lease that ran out while the process stalled', async () => {
    const stage = await createStage();
    const relay = await startRelay(stage.url);
    const startedUnconfirmed: number[] = [];
    let cutOff = false;
    const worker = record<number>({ lease: 400, concurrency: 1 }, (n) => {
      if (cutOff) startedUnconfirmed.push(n);
      if (worker.runs.length !== 150) return;
      cutOff = true;
      relay.blackhole();
      stall(500);
    });
    const app = await stage.start([worker], { connectionString: relay.url });
    await app.publishAll(range(600));
    await until(() => cutOff && app.eventsOf('reconnecting').length > 0);
    cutOff = false;
    relay.restore();
    await stage.untilEmpty();

    expect(startedUnconfirmed).toEqual([]);
    expect(new Set(worker.handled).size).toBe(600);
  });

  it('aborts a handler whose lease cannot be renewed, at no cost to its attempts', async () => {
    const stage = await createStage();
    const relay = await startRelay(stage.url);
    const worker = record({ lease: 500, retry: false }, async (_, { signal }) => {
      if (worker.runs.length > 1) return;
      relay.blackhole();
      await untilAborted(signal);
      relay.restore();
      signal.throwIfAborted();
    });
    const app = await stage.start([worker], { connectionString: relay.url });
    await (await stage.start()).publish('patient');
    await worker.untilHandled('patient');

    expect(worker.runs[0]?.message.signal.reason).toBeInstanceOf(LeaseLostError);
    expect(worker.attempts).toEqual([1, 1]);
    expect(app.eventsOf('dead-lettered')).toEqual([]);
  });

  it('does not retry for ever a handler that stalls past its lease and then fails by itself', async () => {
    const stage = await createStage();
    const options = { lease: 300, maxDeliveries: 2, retry: { attempts: 2, delay: 0 } };
    const worker = record(options, async () => {
      stall(350);
      await sleep(100);
      fail();
    });
    const app = await stage.start([worker]);
    await app.publish('heavy');
    await until(() => app.eventsOf('dead-lettered').length > 0 || worker.runs.length > 8);

    expect(await app.admin.deadLetters({ subscription: NAME })).toHaveLength(1);
  });

  it('keeps running messages leased, and settles them, across a VACUUM FULL', async () => {
    const stage = await createStage();
    const latch = new Latch();
    const worker = record<number>({ retry: { delay: 0 } }, async (n, message) => {
      if (n < 5 || message.attempt > 1) return;
      await latch.opened;
      if (n === 6) fail();
      if (n === 7) await app.outbox.transaction((tx) => message.complete(tx));
    });
    const app = await stage.start([worker]);
    await app.publishAll(range(9), (n) => ({ key: n === 8 ? 'k' : undefined }));
    await until(async () => (await stage.count('outbox.deliveries')) === 4);
    // These move into the places that the leased rows had.
    await app.publishAll(range(100), () => ({ topic: 'other' }));
    await stage.query('vacuum full outbox.deliveries');
    latch.open();
    await until(() => worker.handled.length === 9);
    await app.outbox.drain();

    expect(ascending(worker.started)).toEqual([0, 1, 2, 3, 4, 5, 6, 6, 7, 8]);
    expect(
      await stage.query('select topic, count(*)::int from outbox.deliveries group by 1'),
    ).toEqual([{ topic: 'other', count: 100 }]);
  });

  it.each(['plain', 'keyed'])(
    'gives back the %s messages that it claimed ahead when handlers turn slow',
    async (kind) => {
      const stage = await createStage();
      const latch = new Latch();
      const stuck = record<number>(
        { concurrency: 1 },
        (_payload, _message, nth) => nth === 100 && latch.opened,
      );
      await (
        await stage.start([stuck])
      ).publishAll(range(400), (n) => ({ key: kind === 'keyed' ? `k${n}` : undefined }));
      await stuck.run(100);
      const helper = record<number>();
      await stage.start([helper]);
      await until(() => helper.handled.length === 300);
      latch.open();
      await stage.untilEmpty();

      expect(ascending([...stuck.started, ...helper.started])).toEqual(range(400));
    },
  );
});

/** Blocks the event loop, as a long computation does. */
function stall(ms: number) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}
