import { until } from '../support/index.js';
import { ageRoutes, seedDead, seedLease, seedPending } from './stage/seed.js';
import { openShop, openShopWithSearch, subscriber } from './stage/shop.js';

const HOUR_MS = 3_600_000;

it('is all zeros for an idle subscription, and names the primary', async () => {
  const shop = await openShop();
  const stats = await shop.admin.stats();
  expect(stats.subscriptions).toMatchObject([
    { ready: 0, delayed: 0, running: 0, dead: 0, heldKeys: 0, oldestDueMs: 0, paused: false },
  ]);
  expect(Math.abs(Date.now() - stats.subscriptions[0]!.lastSeenAt!.getTime())).toBeLessThan(60_000);
  expect(stats.primary).toMatchObject({ port: Number(new URL(shop.db.url).port) });
});

it('counts as ready a timer that fell due, and a lease that expired, with nobody running', async () => {
  const shop = await openShop();
  await shop.outbox.drain();
  await seedPending(shop.db, 3);
  await shop.publish('soon', { delay: 20 });
  await seedLease(shop.db);
  await until(async () => (await shop.stats()).delayed === 0);
  expect(await shop.stats()).toMatchObject({ ready: 1, running: 3 });
  expect((await shop.stats()).oldestDueMs).toBeLessThan(HOUR_MS / 2);

  await shop.db.query('update outbox.leases set expires_at = now()');
  await ageRoutes(shop.db);
  expect(await shop.stats()).toMatchObject({ ready: 4, running: 0, abandonedTopics: ['order'] });
  expect((await shop.stats()).oldestDueMs / HOUR_MS).toBeCloseTo(1, 1);
});

it('estimates a large pile and says so, but counts the small ones beside it', async () => {
  const shop = await openShop({ providers: [subscriber('order', { name: 'small' })] });
  await shop.outbox.drain();
  await seedPending(shop.db, 115_000);
  await seedPending(shop.db, 7, { state: 'timer' });
  await seedPending(shop.db, 1500, { subscription: 'small' });
  await seedDead(shop.db, 8000, { subscription: 'small', payloadBytes: 800 });
  await seedDead(shop.db, 3, { subscription: 'small', key: `'k' || n % 2` });

  const large = await shop.stats();
  expect(large).toMatchObject({ estimated: true, delayed: 7 });
  expect(Math.abs(large.ready / 115_000 - 1)).toBeLessThan(0.15);
  expect(large.oldestDueMs).toBeGreaterThanOrEqual(HOUR_MS - 1);
  expect(await shop.stats('small')).toMatchObject({
    estimated: false,
    ready: 1500,
    dead: 8003,
    heldKeys: 2,
  });
  expect((await shop.admin.stats({ exact: true })).subscriptions[0]).toMatchObject({
    estimated: false,
    ready: 115_000,
  });
});

it('shows a change subscriber and its slot, and rebuilds it on request', async () => {
  const shop = await openShopWithSearch();
  expect(await shop.admin.stats()).toMatchObject({
    changeSubscribers: [{ name: 'search', lagBytes: expect.any(Number), rebuilds: 1 }],
    slots: [{ name: shop.db.name, exists: true }],
  });

  await expect(shop.admin.rebuild('Search')).rejects.toThrow(
    'no change subscriber "Search". Known: "search"',
  );
  await shop.admin.rebuild('search');
  await until(() =>
    shop.events.some((event) => event.type === 'rebuild-finished' && event.reason === 'requested'),
  );
});
