import {
  InvalidMessageError,
  InvalidOptionsError,
  type OutboxModuleOptions,
  OutboxInbox,
  TransactionRequiredError,
} from '../../lib/index.js';
import { createDatabase, startApp, until } from '../support/index.js';

async function setUp(options?: OutboxModuleOptions) {
  const db = await createDatabase();
  const app = await startApp({ url: db.url, options });
  const inbox = app.get(OutboxInbox);
  const record = (source: string, id: string, retention?: string | number) =>
    app.outbox.transaction((tx) => inbox.record(source, id, { tx, retention }));
  const begin = async (isolation = 'read committed') => {
    const tx = await db.pool.connect();
    await tx.query(`begin isolation level ${isolation}`);
    return tx;
  };
  const untilBlocked = () =>
    until(
      async () =>
        (
          await db.query(
            "select from pg_stat_activity where datname = current_database() and wait_event = 'transactionid'",
          )
        ).length,
    );
  const ids = async () =>
    (await db.query('select id from outbox.inbox order by id')).map((row) => row.id);
  const addExpired = (count: number) =>
    db.query(
      "insert into outbox.inbox select 'old', n, now() - interval '1 second' from generate_series(1, $1) n",
      [count],
    );
  return { db, app, inbox, record, begin, untilBlocked, ids, addExpired };
}

describe('OutboxInbox', () => {
  it('reports a repeat within one source only', async () => {
    const { record } = await setUp({ schema: 'Other-Schema' });
    const id = `it's "$1" \\ ? é`;

    expect(await record('payments', id)).toBe(true);
    expect(await record('payments', id)).toBe(false);
    expect(await record('payments', id.toUpperCase())).toBe(true);
    expect(await record('shipping', id)).toBe(true);
  });

  it('lets exactly one of many concurrent transactions through', async () => {
    const { record } = await setUp();

    const results = await Promise.all(
      Array.from({ length: 60 }, async (_, n) =>
        (await record('payments', `id-${n % 3}`)) ? [n % 3] : [],
      ),
    );

    expect(results.flat().sort((a, b) => a - b)).toEqual([0, 1, 2]);
  });

  it.each([
    ['commit', false],
    ['rollback', true],
  ])('waits for an open transaction with the same id, and follows its %s', async (end, first) => {
    const { inbox, record, begin, untilBlocked } = await setUp();
    const tx = await begin();
    await inbox.record('payments', 'a', { tx });

    const second = record('payments', 'a');
    await untilBlocked();
    await tx.query(end);

    expect(await second).toBe(first);
  });

  it('fails to serialize under REPEATABLE READ when its snapshot misses the first record', async () => {
    const { inbox, record, begin } = await setUp();
    const tx = await begin('repeatable read');
    await tx.query('select');
    await record('payments', 'a');

    await expect(inbox.record('payments', 'a', { tx })).rejects.toMatchObject({ code: '40001' });
  });

  it('takes the ambient transaction', async () => {
    const ambient: { tx?: unknown } = {};
    const { inbox, begin, ids } = await setUp({ currentTransaction: () => ambient.tx });
    const tx = (ambient.tx = await begin());

    await inbox.record('payments', 'a');
    expect(await ids()).toEqual([]);
    await tx.query('commit');
    expect(await ids()).toEqual(['a']);
  });

  it('refuses to record outside a transaction', async () => {
    const { db, inbox, ids } = await setUp();

    for (const tx of [undefined, db.pool, await db.pool.connect()]) {
      await expect(inbox.record('payments', 'a', { tx })).rejects.toThrow(TransactionRequiredError);
    }
    expect(await ids()).toEqual([]);
  });

  it('refuses bad input and leaves the transaction usable', async () => {
    const { inbox, begin } = await setUp();
    const tx = await begin();

    for (const id of ['', 'a\0', '\ud83d', 'x'.repeat(1025), undefined as never]) {
      await expect(inbox.record('payments', id, { tx })).rejects.toThrow(InvalidMessageError);
    }
    await expect(inbox.record('', 'a', { tx })).rejects.toThrow('"source"');
    await expect(inbox.record('payments', 'a', { tx, retention: 'soon' })).rejects.toThrow(
      InvalidOptionsError,
    );
    await expect(inbox.record('payments', 'a', { tx, ttl: 1 } as never)).rejects.toThrow(
      '"ttl" is unknown',
    );
    expect(await inbox.record('é'.repeat(127), 'x'.repeat(1024), { tx })).toBe(true);
  });

  it('keeps an id for 30 days unless told otherwise', async () => {
    const { db, record } = await setUp();
    await record('payments', 'a');
    await record('payments', 'b', '1 year');

    const rows = await db.query(
      'select round(extract(epoch from expires_at - now()) / 86400)::int as days from outbox.inbox order by id',
    );

    expect(rows).toEqual([{ days: 30 }, { days: 365 }]);
  });

  it('prunes expired entries in bounded steps, also in a process that consumes nothing', async () => {
    const { db, record, ids, addExpired } = await setUp({ consume: false });
    await addExpired(2500);
    await db.query(`
      create table steps (size int);
      create function count_step() returns trigger language plpgsql as
        'begin insert into public.steps select count(*) from gone; return null; end';
      create trigger count_step after delete on outbox.inbox referencing old table as gone execute function count_step()`);

    await record('payments', 'kept');
    await until(async () => (await ids()).length === 1);

    expect(await ids()).toEqual(['kept']);
    expect(await db.query('select size from steps order by size')).toEqual([
      { size: 500 },
      { size: 1000 },
      { size: 1000 },
    ]);
    expect(await record('old', '1')).toBe(true);
  });

  it('prunes around an entry that is locked', async () => {
    const { record, begin, ids, addExpired } = await setUp();
    await addExpired(3);
    await (await begin()).query("select from outbox.inbox where id = '2' for update");

    await record('payments', 'kept');
    await until(async () => (await ids()).length === 2);

    expect(await ids()).toEqual(['2', 'kept']);
  });

  it('records all the same when pruning fails, and says so', async () => {
    const { db, app, record, addExpired } = await setUp();
    await addExpired(1);
    await db.query(
      "create table pins (source text, id text, foreign key (source, id) references outbox.inbox); insert into pins values ('old', '1')",
    );

    expect(await record('payments', 'a')).toBe(true);
    await until(() =>
      app.logs.some(({ level, message }) => level === 'warn' && message.includes('inbox')),
    );
  });
});
