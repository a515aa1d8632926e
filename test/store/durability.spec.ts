import { migrationSql } from '../../lib/index.js';
import { createCluster, createDatabase, until } from '../support/index.js';
import { claimRequest, ExchangeClient } from './exchange-client.js';

it('commits a small claim without waiting, unless it has a key or a standby is synchronous', async () => {
  // "local" lets commits through although the standby that is named below never connects.
  const cluster = await createCluster({ synchronous_commit: 'local' });
  const db = await createDatabase(cluster.url);
  await db.query(migrationSql());
  const worker = await ExchangeClient.register(await db.pool.connect());
  const claimIsDurable = async (key: string | null, payload = '1') => {
    await db.query(`select outbox.publish('a', $2, key => $1)`, [key, payload]);
    const { claim, durable } = await worker.exchange({ claim: claimRequest() });
    expect(claim?.count).toBe(1);
    return durable;
  };

  expect(await claimIsDurable(null)).toBe(false);
  expect(await claimIsDurable('key')).toBe(true);
  expect(await claimIsDurable(null, '1'.repeat(20_000))).toBe(true);

  await cluster.configure({ synchronous_standby_names: 'absent' });
  await until(async () => {
    const { rows } = await worker.client.query('show synchronous_standby_names');
    return rows[0].synchronous_standby_names === 'absent';
  });
  expect(await claimIsDurable(null)).toBe(true);
});
