import { setTimeout as sleep } from 'node:timers/promises';
import {
  createStage,
  type Definition,
  fail,
  Latch,
  range,
  record,
  TOPIC,
} from '../delivery/stage/index.js';
import { until } from '../support/index.js';

const keep = { dedupeId: 'cart 1' } as const;
const replace = { ...keep, onDuplicate: 'replace' } as const;

/** A subscription that exists and is not running, so that its deliveries stay unclaimed. */
async function stoppedWorker(definition: Definition = {}) {
  const stage = await createStage();
  const worker = record({ concurrency: 1, ...definition });
  const app = await stage.start([worker]);
  await app.outbox.drain();
  const deliverAll = async () => {
    await stage.start([worker]);
    await stage.untilEmpty();
    return worker.started;
  };
  return { stage, worker, app, deliverAll };
}

describe('a dedupeId', () => {
  it('keeps the pending message by default, and is matched per topic', async () => {
    const { app, deliverAll } = await stoppedWorker({ topics: [TOPIC, 'other'] });
    expect(await app.publish('first', keep)).not.toBeNull();
    expect(await app.publish('second', keep)).toBeNull();
    await app.publish('other topic', { ...keep, topic: 'other' });
    await app.publish('other id', { dedupeId: 'Cart 1' });
    expect(await deliverAll()).toEqual(['first', 'other topic', 'other id']);
    expect(await app.publish('after it was handled', keep)).not.toBeNull();
  });

  it('with replace takes the new payload, details and time', async () => {
    const stage = await createStage();
    const worker = record();
    const app = await stage.start([worker]);
    await app.publish('distant', { ...replace, delay: '1h', key: 'old', headers: { old: 'yes' } });
    await stage.untilAsleep();
    const id = await app.publish('now', { ...replace, correlationId: 'c' });
    await stage.untilEmpty();
    expect(worker.started).toEqual(['now']);
    expect(worker.runs[0]?.message).toMatchObject({ id, key: undefined, correlationId: 'c' });
    expect(worker.runs[0]?.message.headers).toEqual({});
  });

  it('with replace puts off a message that was due', async () => {
    const { worker, app, deliverAll } = await stoppedWorker();
    await app.publish('due', keep);
    const start = Date.now();
    await app.publish('put off', { ...replace, delay: 800 });
    expect(await deliverAll()).toEqual(['put off']);
    expect(worker.runs[0]?.startedAt).toBeGreaterThanOrEqual(start + 800);
  });

  it('is matched inside one batch, as if each were published in turn', async () => {
    const { app, deliverAll } = await stoppedWorker();
    const other = { dedupeId: 'cart 2', onDuplicate: 'replace' } as const;
    const ids = await app.publishAll(range(5), (n) => [keep, other, keep, {}, other][n] ?? {});
    expect(ids.map((id) => id !== null)).toEqual([true, true, false, true, true]);
    expect(await deliverAll()).toEqual([0, 3, 4]);
  });

  it('lets exactly one of many concurrent publishers write, with fan-out', async () => {
    const stage = await createStage();
    const app = await stage.start(['a', 'b', 'c'].map((name) => record({ name })));
    const ids = await Promise.all(range(40).map((n) => app.publish(n, { ...keep, delay: '1h' })));
    expect(ids.filter(Boolean)).toHaveLength(1);
    expect(await stage.count('outbox.deliveries')).toBe(3);
  });

  it('writes after waiting for a publisher that rolls back, and makes no other publisher wait', async () => {
    const { stage, app, deliverAll } = await stoppedWorker();
    const tx = await stage.begin();
    await app.publish('undone', { ...keep, tx, key: 'k' });
    const waiting = app.publish('waited', keep);
    await until(() =>
      stage.count(
        `pg_stat_activity where datname = current_database() and wait_event = 'transactionid'`,
      ),
    );
    await app.publish('unrelated', { dedupeId: 'cart 2', key: 'k' });
    await tx.query('rollback');
    expect(await waiting).not.toBeNull();
    expect(await deliverAll()).toEqual(['waited', 'unrelated']);
  });

  it('is matched before the topic has a subscription, and after its adoption', async () => {
    const stage = await createStage();
    const app = await stage.start();
    await app.publish('first', { ...keep, delay: '1h' });
    expect(await app.publish('second', keep)).toBeNull();
    const workers = ['a', 'b'].map((name) => record({ name }));
    await stage.start(workers);
    expect(await app.publish('third', keep)).toBeNull();
    await app.publish('fourth', replace);
    await stage.untilEmpty();
    expect(workers.map((worker) => worker.started)).toEqual([['fourth'], ['fourth']]);
  });

  it('with replace moves a keyed message to the end of its key', async () => {
    const { app, deliverAll } = await stoppedWorker();
    await app.publish('replaced', { ...keep, key: 'k' });
    await app.publish('between', { key: 'k' });
    await app.publish('replacement', { ...replace, key: 'k' });
    expect(await deliverAll()).toEqual(['between', 'replacement']);
  });
});

describe.each([
  ['keep', keep, 'pending'],
  ['replace', replace, 'newer'],
])('a duplicate with %s', (mode, options, winner) => {
  it.each([
    ['ready', {}],
    ['keyed', { key: 'k' }],
    ['timer', { delay: 1 }],
  ])('holds a due %s match until its publisher commits, and nothing else', async (_, kind) => {
    const { stage, worker, app } = await stoppedWorker();
    await app.publish('pending', { ...keep, ...kind });
    const tx = await stage.begin();
    await app.publish('newer', { ...options, ...kind, tx });
    await app.publish('marker');
    await stage.start([worker]);
    await worker.untilHandled('marker');
    await stage.untilAsleep();
    await sleep(100);
    expect(worker.started).toEqual(['marker']);
    await tx.query('commit');
    await stage.untilEmpty();
    expect(worker.started).toEqual(['marker', winner]);
  });

  it('is written beside a claimed message, but not where another subscription has it pending', async () => {
    const { stage, app, deliverAll } = await stoppedWorker({ name: 'stopped' });
    const latch = new Latch();
    const running = record({}, (payload) => payload === 'pending' && latch.opened);
    await stage.start([running]);
    await app.publish('pending', keep);
    await running.run();
    expect(await app.publish('newer', options)).not.toBeNull();
    await running.untilHandled('newer');
    latch.open();
    expect(await deliverAll()).toEqual([winner]);
    expect(running.started).toEqual(['pending', 'newer']);
  });

  it('matches a message that waits for its retry', async () => {
    const stage = await createStage();
    const worker = record(
      { retry: { delay: '1h' } },
      (_payload, _message, nth) => nth === 1 && fail(),
    );
    const app = await stage.start([worker]);
    await app.publish('pending', { ...keep, key: 'k' });
    await app.publish('follower', { key: 'k' });
    await until(() => stage.count('outbox.deliveries where attempts = 1'));
    await until(() => stage.count(`outbox.deliveries where state = 'parked'`));
    await app.publish('newer', { ...options, key: 'k' });
    if (mode === 'keep') await app.admin.retryNow({ topic: TOPIC });
    await stage.untilEmpty();
    expect(worker.handled).toEqual(
      mode === 'keep' ? ['pending', 'follower'] : ['follower', 'newer'],
    );
    expect(worker.runs.find((run) => run.payload === 'newer')?.message.attempt).not.toBe(2);
  });

  it('that is not yet committed does not hold up the failure of its claimed twin', async () => {
    const stage = await createStage();
    const latch = new Latch();
    const worker = record(
      { retry: { delay: 0 } },
      (_payload, _message, nth) => nth === 1 && latch.opened.then(fail),
    );
    const app = await stage.start([worker]);
    await app.publish('pending', keep);
    await worker.run();
    const tx = await stage.begin();
    await app.publish('newer', { ...options, tx });
    latch.open();
    await worker.untilHandled('pending');
    await tx.query('commit');
    await stage.untilEmpty();
    expect(worker.handled).toEqual(['pending', 'newer']);
    expect(app.eventsOf('reconnecting')).toEqual([]);
  });

  describe('under REPEATABLE READ', () => {
    it('matches what its snapshot sees', async () => {
      const { stage, app, deliverAll } = await stoppedWorker();
      await app.publish('pending', keep);
      const tx = await stage.begin('repeatable read');
      await app.publish('newer', { ...options, tx });
      await tx.query('commit');
      expect(await deliverAll()).toEqual([winner]);
    });

    it('is written when its snapshot still shows a match that has been claimed since', async () => {
      const { stage, app } = await stoppedWorker();
      await app.publish('pending', keep);
      const tx = await stage.begin('repeatable read');
      const latch = new Latch();
      const worker = record({}, () => latch.opened);
      await stage.start([worker]);
      await worker.run();
      expect(await app.publish('newer', { ...options, tx })).not.toBeNull();
      await tx.query('commit');
      latch.open();
      await stage.untilEmpty();
      expect(worker.started).toEqual(['pending', 'newer']);
    });

    it('is a serialization failure, not a second message, against a match that it cannot see', async () => {
      const { stage, app } = await stoppedWorker();
      const tx = await stage.begin('repeatable read');
      await app.publish('pending', keep);
      await expect(app.publish('newer', { ...options, tx })).rejects.toMatchObject({
        code: '40001',
      });
    });
  });
});

describe('cancel', () => {
  const standalone = { standalone: true };

  it('removes the unclaimed deliveries of one topic and id, and says whether there were any', async () => {
    const { app, deliverAll } = await stoppedWorker({ topics: [TOPIC, 'other'] });
    await app.publish('cancelled', { ...keep, delay: '1h' });
    await app.publish('other topic', { ...keep, topic: 'other' });
    await app.publish('other id', { dedupeId: 'cart 2' });
    await app.publish('no subscription', { ...keep, topic: 'unheard' });
    const cancel = (topic: string) => app.outbox.cancel(topic, keep.dedupeId, standalone);
    expect([await cancel(TOPIC), await cancel(TOPIC), await cancel('unheard')]).toEqual([
      true,
      false,
      true,
    ]);
    expect(await deliverAll()).toEqual(['other topic', 'other id']);
  });

  it('leaves a claimed delivery alone, and takes the pending one of another subscription', async () => {
    const { stage, app, deliverAll } = await stoppedWorker({ name: 'stopped' });
    const latch = new Latch();
    const running = record(
      { retry: { delay: 0 } },
      (_, { attempt }) => attempt === 1 && latch.opened.then(fail),
    );
    await stage.start([running]);
    await app.publish('claimed', keep);
    await running.run();
    expect(await app.outbox.cancel(TOPIC, keep.dedupeId, standalone)).toBe(true);
    expect(await app.outbox.cancel(TOPIC, keep.dedupeId, standalone)).toBe(false);
    latch.open();
    expect(await deliverAll()).toEqual([]);
    expect(running.handled).toEqual(['claimed']);
  });

  it.each([
    ['commit', ['marker', 'follower']],
    ['rollback', ['marker', 'head', 'follower']],
  ])(
    "takes effect with its transaction's %s, and holds the key until then",
    async (end, expected) => {
      const { stage, worker, app } = await stoppedWorker();
      await app.publish('head', { ...keep, key: 'k' });
      await app.publish('follower', { key: 'k' });
      await app.publish('marker');
      const tx = await stage.begin();
      await app.outbox.cancel(TOPIC, keep.dedupeId, { tx });
      await stage.start([worker]);
      await worker.untilHandled('marker');
      await tx.query(end);
      await stage.untilEmpty();
      expect(worker.started).toEqual(expected);
    },
  );

  it('either wins or loses a race with the claim, and says which', async () => {
    const stage = await createStage();
    const worker = record<number>();
    const app = await stage.start([worker]);
    const spared: number[] = [];
    await Promise.all(
      range(4).map(async (lane) => {
        for (const n of range(50, 50 * lane)) {
          await app.publish(n, { dedupeId: `d${n}`, key: n % 2 ? `k${lane}` : undefined });
          await sleep(n % 5);
          if (!(await app.outbox.cancel(TOPIC, `d${n}`, standalone))) spared.push(n);
        }
      }),
    );
    await stage.untilEmpty();
    expect(new Set(worker.started)).toEqual(new Set(spared));
    expect(worker.runs).toHaveLength(spared.length);
  });
});
