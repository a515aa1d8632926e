import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { type CanActivate, UnauthorizedException } from '@nestjs/common';
import type { Browser } from 'playwright-core';
import { RejectMessage } from '../../../lib/index.js';
import { OutboxDashboardModule } from '../../../lib/operations/dashboard/index.js';
import { seedDead } from '../../operations/stage/seed.js';
import { openShop, openShopWithSearch, type Shop } from '../../operations/stage/shop.js';
import { createDatabase, onCleanup, startRelay, until } from '../../support/index.js';
import { launchChromium } from './browser.js';

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser.close());

const dashboard = (guard: CanActivate = { canActivate: () => true }) => ({
  imports: [OutboxDashboardModule.forRoot({ guards: [guard] })],
});

async function visit(shop: Shop, credentials = '') {
  await shop.app.listen(0, '127.0.0.1');
  const url = `${await shop.app.getUrl()}/outbox`;
  const page = await browser.newPage();
  onCleanup(() => page.close());
  const seen = {
    faults: [] as string[],
    hosts: new Set<string>(),
    questions: [] as string[],
    agree: true,
  };
  page.on('pageerror', (error) => seen.faults.push(error.message));
  page.on('console', (message) => message.type() === 'error' && seen.faults.push(message.text()));
  page.on('request', (request) => seen.hosts.add(new URL(request.url()).host));
  page.on('dialog', (dialog) => {
    seen.questions.push(dialog.message());
    void (seen.agree ? dialog.accept() : dialog.dismiss());
  });
  await page.goto(url.replace('//', `//${credentials}`));
  const click = (name: string) => page.getByRole('button', { name, exact: true }).click();
  const shows = (selector: string, text: string | RegExp) =>
    page.locator(selector).filter({ hasText: text }).first().waitFor();
  return { url, page, seen, click, shows };
}

it('plots a backlog as it grows, pauses, resumes and rebuilds, with nothing from outside', async () => {
  const shop = await openShopWithSearch(dashboard());
  const { url, page, seen, click, shows } = await visit(shop);
  await shows('header', `:${new URL(shop.db.url).port}, timeline 1`);
  await shows('#findings', 'Nothing needs attention');

  await click('Pause');
  await shows('#findings', '"mail" is paused');
  for (const n of [1, 2, 3]) await shop.publish(n);
  await page.getByRole('img', { name: /^Backlog .* peak 3$/ }).waitFor();
  const heights = (await page.locator('.backlog polyline').getAttribute('points'))!
    .split(' ')
    .map((point) => Number(point.split(',')[1]));
  expect(heights.at(-1)).toBeLessThan(heights[0]!);
  await click('Resume');
  await until(() => shop.handled.length === 3);

  await click('Rebuild');
  await shows('#change-subscribers', /search.*streaming.*requested/s);
  expect(seen).toMatchObject({ faults: [], hosts: new Set([new URL(url).host]) });
});

it('finds a dead letter by correlation id or held key, shows it as text, and redrives it', async () => {
  const shop = await openShop(dashboard());
  const hostile = `"'></pre></td><img src=x onerror=alert(1)><script>alert(2)</script>&amp;`;
  await shop.bury('other', { correlationId: 'c-2' });
  shop.behaviour.handle = () => Promise.reject(new RejectMessage(hostile));
  await shop.publish(
    { note: hostile },
    { key: hostile, correlationId: hostile, headers: { note: hostile } },
  );
  await until(async () => (await shop.admin.countDeadLetters()) === 2);
  shop.behaviour.handle = () => {};
  await shop.publish('follower', { key: hostile });
  const { page, seen, click, shows } = await visit(shop);

  await page.getByLabel('Correlation id').fill('c-2');
  await click('Search');
  await shows('footer', '1 to 1 of 1');
  await shows('#messages .error', 'No such customer');

  await page.locator('#held-keys').getByRole('link', { name: hostile }).click();
  await shows('#messages .error', hostile);
  expect(await page.getByLabel('Key', { exact: true }).inputValue()).toBe(hostile);
  await page.locator('#messages').getByRole('link', { name: 'order' }).click();
  expect(JSON.parse(await page.locator('.detail pre').first().innerText())).toEqual({
    note: hostile,
  });
  await shows('.detail summary', `RejectMessage: ${hostile}`);
  expect([await page.locator('img').count(), await page.locator('script').count()]).toEqual([0, 1]);

  await click('Redrive');
  await shows('#notice', 'Redrove 1 dead letter');
  await until(() => shop.handled.length === 2);
  expect(shop.handled).toEqual([{ note: hostile }, 'follower']);
  expect(seen).toMatchObject({ faults: [], questions: [] });
});

it('pages, and discards in bulk only what it counted and was allowed to', async () => {
  const shop = await openShop(dashboard());
  await seedDead(shop.db, 30);
  const { page, seen, click, shows } = await visit(shop);
  await page.getByRole('link', { name: 'Next' }).click();
  await shows('footer', '26 to 30 of 30');
  await shop.bury('died meanwhile');

  seen.agree = false;
  await click('Discard all 30');
  expect(await shop.admin.countDeadLetters()).toBe(31);
  seen.agree = true;
  await click('Discard all 30');
  await shows('#notice', 'Discarded 30 dead letters');
  expect(seen.questions).toEqual([
    'Delete 30 dead letters for good?',
    'Delete 30 dead letters for good?',
  ]);
  expect(await shop.admin.deadLetters()).toMatchObject([{ payload: 'died meanwhile' }]);
});

it('shows why a message is retrying and retries it, behind a password in the URL', async () => {
  const basic: CanActivate = {
    canActivate(context) {
      const http = context.switchToHttp();
      if (http.getRequest().headers.authorization === `Basic ${btoa('ada:pw')}`) return true;
      http.getResponse().header('WWW-Authenticate', 'Basic realm="outbox"');
      throw new UnauthorizedException();
    },
  };
  const shop = await openShop({
    ...dashboard(basic),
    mail: { retry: { delay: '1h', maxDelay: '1h' } },
  });
  shop.behaviour.handle = (_, { attempt }) =>
    attempt === 1 && Promise.reject(new Error('Mail server is busy'));
  await shop.publish(1);
  const { page, click, shows } = await visit(shop, 'ada:pw@');
  await page.locator('#subscriptions td.warning a').click();
  await shows('#messages .error', 'Mail server is busy');
  await click('Retry now');
  await until(() => shop.handled.length === 1);
});

it('cannot be read, framed or made to act by another site, even with CORS wide open', async () => {
  const shop = await openShop({
    ...dashboard(),
    configure: (app) => app.enableCors({ origin: true, credentials: true }),
  });
  const { url, page } = await visit(shop);
  const pause = `${url}?action=pause&name=mail`;
  const site = createServer((_, response) =>
    response
      .setHeader('content-type', 'text/html')
      .end(
        `<iframe src="${url}"></iframe><form method="post" action="${pause}"><button>Win</button></form>`,
      ),
  ).listen(0, '127.0.0.1');
  onCleanup(() => site.close().closeAllConnections());
  await once(site, 'listening');

  await page.goto(`http://127.0.0.1:${(site.address() as AddressInfo).port}`);
  expect(await page.frameLocator('iframe').locator('#overview').count()).toBe(0);
  const statuses = await page.evaluate(
    async ([read, act]) => [
      (await fetch(read!)).status,
      (await fetch(act!, { method: 'POST', headers: { 'x-outbox-dashboard': '1' } })).status,
    ],
    [url, pause],
  );
  expect(statuses).toEqual([403, 403]);
  await page.getByRole('button').click();
  await page.getByText('only answers its own page').waitFor();
  expect((await shop.stats()).paused).toBe(false);
});

it('says so when the database or the app is gone', async () => {
  const db = await createDatabase();
  const relay = await startRelay(db.url);
  const shop = await openShop({
    ...dashboard(),
    db,
    url: `${relay.url}?connect_timeout=1`,
    options: { queryTimeout: '2s' },
  });
  const { page, shows } = await visit(shop);
  relay.blackhole();
  await shows('header', 'Database unavailable');
  relay.restore();
  await shows('header', 'Primary');
  await shop.close();
  await shows('#notice', 'out of date');
  expect(await page.locator('#subscriptions').count()).toBe(1);
});
