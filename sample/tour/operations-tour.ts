import assert from 'node:assert/strict';
import { chapter, say } from './narration.js';
import type { Shop } from './shop.js';

export async function tourOperations(shop: Shop): Promise<void> {
  chapter('Operators can see all of it');
  const dashboard = await shop.request('GET', '/outbox');
  assert.equal(dashboard.status, 200);
  say(`GET /outbox: the dashboard, as ${dashboard.headers.get('content-type')}`);

  const metrics = await (await shop.request('GET', '/metrics')).text();
  const series = metrics.split('\n').filter((line) => line.includes('"send-receipt"'));
  assert.notEqual(series.length, 0);
  say(`GET /metrics: ${series.length} Prometheus series about send-receipt`);
}
