import { jest } from '@jest/globals';
import { OutboxEvents } from '../../lib/index.js';
import { errorWithoutData } from '../../lib/operations/text/errors.js';
import { FailureSpells } from '../../lib/operations/logging/failure-spells.js';
import { createDatabase, startApp, startRelay, type TestApp, until } from '../support/index.js';
import { cli } from './stage/cli.js';
import { openShop, openShopWithSearch, reject, subscriber } from './stage/shop.js';

function lines({ logs }: Pick<TestApp, 'logs'>, pattern: RegExp) {
  return logs
    .filter(({ message }) => pattern.test(message))
    .map(({ level, message }) => `${level}: ${message}`);
}

it('logs from the very first event', async () => {
  expect(lines(await openShop(), /primary/)).toEqual([
    expect.stringMatching(/^log: Using the primary at .*, timeline 1$/),
  ]);
});

it('writes one line when a handler starts failing and one when it stops, and no payload', async () => {
  const shop = await openShop({ mail: { retry: { delay: 50, factor: 1, attempts: Infinity } } });
  shop.behaviour.handle = (payload) => JSON.parse(payload as string);
  for (let n = 0; n < 5; n++) await shop.publish('card 4111');
  await until(() => shop.events.filter(({ type }) => type === 'retrying').length >= 20);
  shop.behaviour.handle = () => {};
  await until(() => shop.events.filter(({ type }) => type === 'handled').length === 5);

  expect(lines(shop, /"mail"/)).toEqual([
    expect.stringMatching(
      /^warn: Subscription "mail" is failing: .* threw SyntaxError at .*logs\.spec\.ts:\d+/,
    ),
    expect.stringMatching(
      /^log: Subscription "mail" is handling messages again after \d+ failed attempts/,
    ),
  ]);
  expect(JSON.stringify(shop.logs)).not.toContain('card');
});

it.each([
  ['is failing', { delay: '1h' }],
  ['is a dead letter', false],
] as const)('ends the line "%s" with a command that shows the error', async (words, retry) => {
  const failing = subscriber('refund', { name: 'refunds', retry }, () => {
    throw new Error('Card 4111 has expired');
  });
  const db = await createDatabase();
  const app = await startApp({ url: db.url, options: { schema: 'jobs' }, providers: [failing] });
  await app.outbox.publish('refund', 'the payload', { standalone: true });
  const line = await until(() => lines(app, new RegExp(words))[0]);
  expect(line).not.toMatch(/Card|the payload/);

  const { out } = await cli(db.url, line.split('run: npx nestjs-pg-outbox ')[1]!);
  expect(out).toContain('Card 4111 has expired');
  expect(out).toContain('the payload');
});

it('sums up a burst of dead letters, and keeps a hostile topic on one line', async () => {
  const topic = 'a\nERROR forged\u001b[2J';
  const shop = await openShop({ providers: [subscriber(topic, { name: 'strict' }, reject)] });
  await shop.outbox.publishMany(
    Array.from({ length: 40 }, () => ({ topic, payload: 1 })),
    { standalone: true },
  );
  await until(() => shop.events.filter(({ type }) => type === 'dead-lettered').length === 40);
  await shop.close();

  expect(lines(shop, /dead letter/)).toEqual([
    expect.stringContaining(
      'on "a\\nERROR forged\\u001b[2J" is a dead letter of subscription "strict" (rejected)',
    ),
    'error: Subscription "strict" has 39 more dead letters (rejected)',
  ]);
});

it('writes one line for a trouble that many subscribers have many times, and one for its end', async () => {
  const others = Array.from({ length: 3 }, (_, n) => subscriber('order', { name: `other-${n}` }));
  const shop = await openShop({ providers: others, options: { pollInterval: 100 } });
  await shop.db.query('alter function outbox.exchange rename to broken');
  await shop.publish(1);
  await until(() =>
    shop.events.some((event) => event.type === 'reconnecting' && event.failures >= 3),
  );
  await shop.db.query('alter function outbox.broken rename to exchange');
  await until(() => lines(shop, /resumed/).length > 0);

  expect(lines(shop, /Delivery/)).toEqual([
    expect.stringMatching(/^warn: Delivery is interrupted.*does not exist/),
    expect.stringMatching(/^log: Delivery has resumed after/),
  ]);
});

it('reports the loss and the return of the primary once each', async () => {
  const db = await createDatabase();
  const relay = await startRelay(db.url);
  const url = new URL(relay.url);
  url.searchParams.set('connect_timeout', '1');
  const shop = await openShop({ db, url: url.href });
  relay.blackhole();
  await until(() => lines(shop, /Lost/).length > 0);
  relay.restore();
  await until(() => lines(shop, /is back/).length > 0);
  expect(lines(shop, /Lost|is back/)).toEqual([
    expect.stringMatching(/^warn: Lost the primary/),
    expect.stringMatching(/^log: The primary at .* is back after/),
  ]);
});

it('reports a stale writer at info level, once for all subscribers', async () => {
  const shop = await openShop();
  for (const subscription of ['a', 'b'])
    shop.get(OutboxEvents).emit({ type: 'stale-writer', subscription });
  expect(lines(shop, /stale/)).toEqual([expect.stringMatching(/^log: /)]);
});

it('reports a failing change subscriber once, without its rows', async () => {
  let failures = 0;
  const shop = await openShopWithSearch(
    {},
    () => ++failures <= 2 && Promise.reject(new Error('Cannot index "prototype"')),
  );
  await shop.db.query(`insert into products values (424242, 'prototype')`);
  await until(() => lines(shop, /recovered/).length > 0);

  expect(lines(shop, /^Change subscriber/)).toEqual([
    expect.stringMatching(/^warn: .* is failing.*1 change to public\.products/),
    expect.stringMatching(/^log: .* has recovered/),
  ]);
  expect(lines(shop, /lost its history|prototype/)).toEqual([]);
});

it.each([
  [
    Object.assign(new Error('secret'), { code: 'ECONNRESET' }),
    /^Error ECONNRESET at .*logs\.spec\.ts:\d+:\d+\)?$/,
  ],
  [new TypeError('x\n    at secret (a.js:1:1)'), /^TypeError at .*logs\.spec\.ts/],
  [Object.assign(new Error('x\n    at secret (a.js:1:1)'), { message: 'x' }), /^Error/],
  [Object.assign(new Error('x'), { name: 'a secret', code: 'a secret' }), /^Error at/],
  [new TypeError('secret', { cause: { code: 'ECONNREFUSED' } }), /^TypeError ECONNREFUSED at/],
  [Object.assign(new Error('secret'), { code: 14 }), /^Error 14 at/],
  [Object.assign(new Error('secret'), { code: '23505' }), /^Error 23505 at/],
  [Object.assign(new Error('secret'), { code: 'RUNTIME.ABORTED' }), /^Error RUNTIME\.ABORTED at/],
  [Object.assign(new Error('secret'), { code: 4111111111111111 }), /^Error at/],
  ['secret', /not an Error/],
  [{ name: 'secret' }, /not an Error/],
  [null, /not an Error/],
])('describes thrown value %# without its data', (thrown, description) => {
  expect(errorWithoutData(thrown)).toMatch(description);
  expect(errorWithoutData(thrown)).not.toContain('secret');
});

it('takes the failures of a flaky handler for one spell, until a quiet minute', () => {
  const clock = jest.spyOn(performance, 'now').mockReturnValue(0);
  const spells = new FailureSpells();
  const failThenSucceed = (id: string) => [spells.failed('s', id, 1000), spells.succeeded('s', id)];
  try {
    expect(['a', 'b', 'c'].map(failThenSucceed)).toEqual([
      [true, 1],
      [true, undefined],
      [false, undefined],
    ]);
    clock.mockReturnValue(62_000);
    expect(spells.succeeded('s', 'd')).toBe(2);
  } finally {
    clock.mockRestore();
  }
});
