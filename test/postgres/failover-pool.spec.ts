import { once } from 'node:events';
import pg from 'pg';
import { createFailoverPool, NoPrimaryError } from '../../lib/postgres/index.js';
import {
  createDatabase,
  freePort,
  onCleanup,
  serverUrl,
  spawnProcess,
  startRelay,
  until,
} from '../support/index.js';
import { withHosts } from './open-database.js';

function createPool(url: string, config?: pg.PoolConfig) {
  const pool = createFailoverPool(url, config);
  onCleanup(() => pool.ending || pool.end());
  return pool;
}

it("is a pg.Pool, with pg's settings and both of its call styles", async () => {
  const url = withHosts(serverUrl(), { port: await freePort() }, new URL(serverUrl()).host);
  const pool = createPool(url, { max: 2, statement_timeout: 1234 });
  expect(pool).toBeInstanceOf(pg.Pool);

  const results = await Promise.all(
    Array.from({ length: 9 }, () => pool.query('show statement_timeout')),
  );
  expect(results[8]!.rows).toEqual([{ statement_timeout: '1234ms' }]);
  expect(pool.totalCount).toBe(2);

  const client = await new Promise((resolve) =>
    pool.connect((_error, got, release) => (release(), resolve(got))),
  );
  expect(client).toBeInstanceOf(pg.Client);
  expect(await new Promise((resolve) => pool.end(resolve as () => void))).toBeUndefined();
  await expect(pool.query('select')).rejects.toThrow('after calling end');
});

it('survives the death of idle and checked-out clients with no listener of the app', async () => {
  const relay = await startRelay((await createDatabase()).url);
  const pool = createPool(relay.url);
  const held = await pool.connect();
  await pool.query('select');
  relay.cut();
  await until(() => pool.idleCount === 0);
  await expect(held.query('select')).rejects.toThrow();
  held.release();
  expect((await pool.query('select 1 n')).rows).toEqual([{ n: 1 }]);
});

it('says why it has no primary, and serves again once there is one', async () => {
  const relay = await startRelay(serverUrl());
  await relay.close();
  const pool = createPool(relay.url, { connectionTimeoutMillis: 2000 });
  await expect(pool.query('select')).rejects.toThrow(NoPrimaryError);
  await relay.listen();
  expect((await pool.query('select 1 n')).rows).toEqual([{ n: 1 }]);
});

it("passes on an error of the app's connect hook without trying again", async () => {
  let calls = 0;
  const pool = createPool(serverUrl(), {
    onConnect: () => {
      throw new Error(`call ${++calls}`);
    },
  });
  await expect(pool.connect()).rejects.toThrow(/^call 1$/);
});

it('lets go of a client without waiting for a silent server to hang up', async () => {
  const relay = await startRelay(serverUrl());
  const pool = createPool(relay.url);
  const client = await pool.connect();
  const removed = once(pool, 'remove');
  relay.blackhole();
  client.release(true);
  expect((await removed)[0]).toBe(client);
});

it.each(['end', 'idle'])('lets the process exit by itself (%s)', async (ENDING) => {
  const relay = await startRelay(serverUrl());
  const script = spawnProcess('test/postgres/fixtures/pool-script.ts', { URL: relay.url, ENDING });
  await script.waitFor(Boolean);
  if (ENDING === 'end') relay.blackhole();
  script.send('finish');
  expect(await until(() => script.exit, { timeoutMs: 8000 })).toEqual({ code: 0, signal: null });
});
