import { Anticipation } from '../../lib/delivery/anticipation.js';
import { migrationSql } from '../../lib/index.js';
import { claimRequest, ExchangeClient } from '../store/exchange-client.js';
import { startRelay, until } from '../support/index.js';
import { createStage, range, record, type Stage } from './stage/index.js';

/** Leaves a publisher as it is in the middle of a commit that notifies. */
async function beginCommit(stage: Stage) {
  await stage.query(migrationSql());
  const worker = await ExchangeClient.register(await stage.pool.connect());
  await (await stage.pool.connect()).query(`select outbox.close_gate('a')`);
  const tx = await stage.begin();
  await tx.query(`select outbox.publish('a', '1'); set constraints all immediate`);
  return { worker, tx };
}

describe('a claim that awaits a commit', () => {
  it('takes the message once that commit ends, and holds up nobody meanwhile', async () => {
    const stage = await createStage();
    const { worker, tx } = await beginCommit(stage);
    await stage.query(`alter function outbox.await_commit set lock_timeout = '1min'`);
    await worker.client.query('begin');
    const waiting = worker.exchange({ claim: claimRequest({ awaitCommit: true }) });
    await until(() =>
      stage.count(
        `pg_stat_activity where datname = current_database() and wait_event = 'advisory'`,
      ),
    );
    const rival = await ExchangeClient.register(await stage.pool.connect());
    expect((await rival.exchange({ claim: claimRequest() })).claim?.count).toBeNull();
    await tx.query('commit');

    expect((await waiting).claim?.count).toBe(1);
    // Else the next publisher would report a crowd.
    expect(await stage.query(`select pg_try_advisory_xact_lock(outbox.gate('')) as free`)).toEqual([
      { free: true },
    ]);
  });

  it('gives up on a commit that does not end', async () => {
    const { worker } = await beginCommit(await createStage());
    const { claim } = await worker.exchange({ claim: claimRequest({ awaitCommit: true }) });
    expect(claim).toMatchObject({ count: null, more: false });
  });
});

describe('a sleeping subscriber in the process that publishes', () => {
  it('claims ahead of the commit, and is still woken by one that comes late', async () => {
    const stage = await createStage();
    const relay = await startRelay(stage.url);
    const worker = record();
    const app = await stage.start([worker], { connectionString: relay.url });
    await stage.untilAsleep();
    let early = 0;
    relay.tap((_link, chunk) => (early += Number(chunk.includes('"awaitCommit":true'))));
    await until(async () => {
      const undone = await stage.begin();
      await app.publish('rolled back', { tx: undone });
      await undone.query('rollback');
      undone.release();
      return early > 0;
    });

    const tx = await stage.begin();
    await app.publish('late', { tx });
    await until(
      async () =>
        !(await stage.count(`pg_stat_activity where datname = current_database()
      and state = 'active' and application_name like '%shared'`)),
    );
    await tx.query('commit');
    await worker.untilHandled('late');
    expect(worker.started).toEqual(['late']);
  });

  it('anticipates ever fewer publishes while it finds nothing, and all again after a find', () => {
    const anticipation = new Anticipation();
    const anticipated = (count: number, found: boolean) =>
      range(count).filter(() => {
        if (!anticipation.offer() || !anticipation.take()) return false;
        anticipation.observe(found);
        return true;
      });
    expect(anticipated(20, false)).toEqual([0, 1, 3, 6, 10, 15]);
    expect(anticipated(4, true)).toEqual([1, 2, 3]);
    anticipated(1000, false);
    expect(anticipated(3100, false)).toHaveLength(100);
  });
});
