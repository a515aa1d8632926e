import type { Pool } from 'pg';
import { until } from '../../test/launcher/index.js';
import type { Listing } from '../src/search/search-index.js';
import { DROP_SLOT } from './drop-slot.js';
import { chapter, say } from './narration.js';
import type { Shop } from './shop.js';

export async function tourSearch(shop: Shop, database: Pool): Promise<void> {
  chapter('The search follows the products table');
  if ((await shop.request('GET', '/search')).status === 404) {
    say('Skipped: this database cannot replicate. That takes a PostgreSQL server with');
    say('wal_level = logical, and a role with REPLICATION.');
    return;
  }
  await searchUntil(shop, (skus) => skus.includes('sencha'));
  await shop.request('PUT', '/products/assam', { name: 'Black tea' });
  say('PUT /products/assam, "Black tea"');
  await searchUntil(shop, (skus) => skus.includes('assam'));

  chapter('It heals when its replication slot is lost');
  // One transaction, so the delete commits after the slot is gone and no stream ever carries it.
  await database.query(`delete from sample_shop.products where sku = 'sencha'; ${DROP_SLOT}`);
  say('Dropped the slot, and deleted "Green tea" while nothing was listening');
  await searchUntil(shop, (skus) => skus.includes('assam') && !skus.includes('sencha'));
  say('The outbox saw the gap, and had the search rebuild from a snapshot');
}

async function searchUntil(shop: Shop, settled: (skus: string[]) => boolean): Promise<void> {
  const found = await until(async () => {
    const listings = await shop.get<Listing[]>('/search?q=tea');
    return settled(listings.map(({ sku }) => sku)) && listings;
  });
  say(`GET /search?q=tea: ${found.map(({ name }) => name).join(', ')}`);
}
