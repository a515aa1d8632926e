import { AdminRefusedError, UnknownNameError } from '../../lib/index.js';
import { startApp, until } from '../support/index.js';
import { seedDead, seedPending } from './stage/seed.js';
import { openShop, subscriber } from './stage/shop.js';

it('pauses one subscription on every instance, across a restart, and resumes it at once', async () => {
  const audited: unknown[] = [];
  const first = await openShop();
  await first.admin.pause('mail');
  const second = await openShop({
    db: first.db,
    providers: [subscriber('order', { name: 'audit' }, (n) => audited.push(n))],
  });
  for (const n of [1, 2]) {
    await first.publish(n);
    await until(() => audited.includes(n));
  }
  expect(await second.stats()).toMatchObject({ paused: true, ready: 2, running: 0 });

  await second.admin.resume('mail');
  await until(() => first.handled.length + second.handled.length === 2);
});

it('lists the known names for one that is unknown', async () => {
  const { admin } = await openShop();
  for (const call of [
    () => admin.pause('Mail'),
    () => admin.resume('Mail'),
    () => admin.rename('Mail', 'b'),
    () => admin.unsubscribe('Mail'),
  ]) {
    await expect(call()).rejects.toEqual(new UnknownNameError('subscription', 'Mail', ['mail']));
  }
  await expect(admin.unsubscribe('mail', { topic: 'orders' })).rejects.toThrow(
    'Known: "order", "refund"',
  );
});

it('renames with the backlog and dead letters, but not onto another subscription', async () => {
  const old = await openShop({ providers: [subscriber('other', { name: 'taken' })] });
  await old.bury('dead');
  await expect(old.admin.rename('mail', 'taken')).rejects.toThrow(AdminRefusedError);
  await expect(old.admin.rename('mail', '')).rejects.toThrow('"to" must be text');
  await old.admin.rename('mail', 'post');
  await old.publish('still running');
  await until(() => old.handled.length === 1);
  await old.outbox.drain();
  await old.publish('waiting');

  const renamed = await openShop({ db: old.db, mail: { name: 'post' } });
  await until(() => renamed.handled.includes('waiting'));
  expect(await renamed.admin.deadLetters()).toMatchObject([{ subscription: 'post' }]);
});

describe('unsubscribe', () => {
  it.each(['a delayed message', 'a dead letter'])('refuses to drop %s unasked', async (kind) => {
    const shop = await openShop();
    await (kind === 'a dead letter' ? shop.bury(1) : shop.publish(1, { delay: '1h' }));
    await expect(shop.admin.unsubscribe('mail')).rejects.toThrow(AdminRefusedError);
    await expect(shop.admin.unsubscribe('mail', { topic: 'order' })).rejects.toThrow(
      AdminRefusedError,
    );
    expect(await shop.admin.unsubscribe('mail', { topic: 'refund' })).toBe(0);
    const { topics, delayed, dead } = await shop.stats();
    expect([topics, delayed + dead]).toEqual([['order'], 1]);
  });

  it('discards a backlog in steps, and leaves nothing that could come back', async () => {
    const shop = await openShop({ providers: [subscriber('order', { name: 'audit' })] });
    await shop.outbox.drain();
    await seedPending(shop.db, 7000, { payloadBytes: 10 });
    await seedPending(shop.db, 4000, { state: 'timer', payloadBytes: 10 });
    await seedDead(shop.db, 10);
    await seedPending(shop.db, 5, { subscription: 'audit' });
    const progress: number[] = [];

    expect(
      await shop.admin.unsubscribe('mail', {
        discard: true,
        onProgress: (count) => progress.push(count),
      }),
    ).toBe(11_010);
    expect(progress).toEqual([5010, 10_010, 11_010]);
    await shop.publish('after');
    expect(await shop.db.query('select count(*)::int from outbox.deliveries')).toEqual([
      { count: 6 },
    ]);
    expect((await shop.admin.stats()).subscriptions).toMatchObject([{ name: 'audit', ready: 6 }]);

    const again = await openShop({ db: shop.db });
    await again.publish('new');
    await until(() => again.handled.length > 0);
    expect(again.handled).toEqual(['new']);
  });

  it('drops one topic, frees the keys that it blocked, and lets a running message finish', async () => {
    const shop = await openShop();
    await shop.bury('dead', { key: 'k', topic: 'refund' });
    let finish: (() => void) | undefined;
    shop.behaviour.handle = (payload) =>
      payload === 'running' && new Promise<void>((resolve) => (finish = resolve));
    await shop.publish('follower', { key: 'k' });
    await shop.publish('running', { topic: 'refund' });
    await until(() => finish);

    expect(await shop.admin.unsubscribe('mail', { topic: 'refund', discard: true })).toBe(1);
    await until(() => shop.handled.includes('follower'));
    expect(await shop.admin.pending({ topic: 'refund' })).toMatchObject([{ state: 'running' }]);
    finish!();
    await until(async () => (await shop.admin.pending()).length === 0);
    expect((await shop.stats()).topics).toEqual(['order']);
  });

  it('does not deadlock with a claim that adopts waiting messages', async () => {
    const shop = await openShop();
    await shop.close();
    const { admin } = await startApp({ url: shop.db.url });
    const claim = await shop.db.pool.connect();
    await claim.query(`begin; select outbox.lock_subscription(id) from outbox.subscriptions`);
    const unsubscribed = admin.unsubscribe('mail');
    await until(
      async () =>
        (await shop.db.query(`select from pg_locks where locktype = 'advisory' and not granted`))
          .length > 0,
    );
    await claim.query('select outbox.lock_subscription(0); commit');
    expect(await unsubscribed).toBe(0);
  });
});
