// Makes docs/dashboard.png from a small shop in trouble: npx tsx test/ecosystem/dashboard/screenshot.ts
import { setTimeout as sleep } from 'node:timers/promises';
import { type OutboxMessage, RejectMessage } from '../../../lib/index.js';
import { OutboxDashboardModule } from '../../../lib/operations/dashboard/index.js';
import { member, subscriber } from '../../operations/stage/shop.js';
import { cleanUp, createCluster, createDatabase, startApp } from '../../support/index.js';
import { launchChromium } from './browser.js';

const SECONDS = 60;

interface Order {
  id: number;
  email: string;
}

function charge({ id }: Order) {
  if (id % 700 === 412) throw new RejectMessage('The card has expired');
}

function notify(_: Order, { key }: OutboxMessage) {
  if (key?.endsWith('77')) throw new Error('The partner answered 503 Service Unavailable');
}

const browser = await launchChromium();
try {
  const db = await createDatabase((await createCluster({ wal_level: 'logical' })).url);
  await db.query('create table products (id int primary key)');
  const { app, outbox } = await startApp({
    url: db.url,
    options: { changes: { name: 'shop' }, shutdownTimeout: '1s' },
    imports: [OutboxDashboardModule.forRoot({ guards: [{ canActivate: () => true }] })],
    providers: [
      subscriber('order.placed', { name: 'charge-card' }, charge),
      subscriber('order.placed', { name: 'notify-partner', retry: { delay: '5m' } }, notify),
      subscriber(['order.placed', 'order.shipped'], { name: 'send-receipt', concurrency: 4 }, () =>
        sleep(160),
      ),
      member('product-search'),
    ],
  });
  await app.listen(0, '127.0.0.1');
  const page = await browser.newPage({
    viewport: { width: 1360, height: 800 },
    deviceScaleFactor: 1.5,
  });
  await page.goto(`${await app.getUrl()}/outbox`);

  for (let second = 0, id = 0; second < SECONDS; second++) {
    const rate = 14 + 50 * Math.exp(-(((second - 22) / 11) ** 2));
    const orders = Array.from({ length: rate }, () => ({
      id: ++id,
      email: `buyer${id}@example.com`,
      items: [{ sku: 'TEA-250', quantity: 2 }],
      total: 18.9,
    }));
    const messages = orders.map((payload) => ({
      topic: 'order.placed',
      payload,
      key: `customer-${payload.id % 130}`,
      correlationId: `checkout-${payload.id}`,
    }));
    await outbox.publishMany(messages, { standalone: true });
    await sleep(1000);
  }
  await page.reload();
  await page.locator('#messages tbody a').first().click();
  await page.locator('.detail').waitFor();
  await page.screenshot({ path: process.argv[2] ?? 'docs/dashboard.png', fullPage: true });
} finally {
  await browser.close();
  await cleanUp();
}
