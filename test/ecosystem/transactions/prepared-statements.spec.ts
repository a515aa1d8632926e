import pg from 'pg';
import { Transactions } from '../../../lib/publishing/transactions/transactions.js';
import { createDatabase, onCleanup } from '../../support/index.js';
import { bracket, TRANSACTION } from '../libraries/library.js';
import { startPgBouncer } from '../servers/pgbouncer.js';

const transactions = new Transactions({ adapters: [] });

async function connect(url: string) {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  onCleanup(() => client.end());
  const run = (text = 'select $1::text as result') =>
    bracket(
      (statement) => client.query(statement),
      TRANSACTION,
      () => transactions.query(client, 'run()', text, ['a']),
    );
  const runThrice = async () => {
    for (let count = 0; count < 3; count++) expect(await run()).toEqual([{ result: 'a' }]);
  };
  const prepared = async () =>
    (await client.query('select statement from pg_prepared_statements')).rows;
  return { client, run, runThrice, prepared };
}

describe('prepared statements', () => {
  it('are made once on a direct connection', async () => {
    const { runThrice, prepared } = await connect((await createDatabase()).url);

    await runThrice();

    expect(await prepared()).toEqual([{ statement: 'select $1::text as result' }]);
  });

  it('are not made through PgBouncer', async () => {
    const { runThrice, prepared } = await connect(
      await startPgBouncer((await createDatabase()).url),
    );

    await runThrice();

    expect(await prepared()).toEqual([]);
  });

  it.each(['discard all', 'deallocate all'])('are given up after "%s"', async (reset) => {
    const { client, runThrice, prepared } = await connect((await createDatabase()).url);
    await runThrice();

    await client.query(reset);
    await runThrice();

    expect(await prepared()).toEqual([]);
  });

  it('fail only one transaction when a function drops them unannounced', async () => {
    const { client, run, runThrice } = await connect((await createDatabase()).url);
    await runThrice();

    await client.query("do 'begin deallocate all; end'");

    await expect(run()).rejects.toMatchObject({ code: '26000' });
    await runThrice();
  });

  it('are tried again after the server could not parse one', async () => {
    const { client, run, runThrice } = await connect((await createDatabase()).url);
    const text = 'select shout($1::text) as result';
    await runThrice();
    await expect(run(text)).rejects.toMatchObject({ code: '42883' });

    await client.query(
      "create function shout(text) returns text language sql as 'select upper($1)'",
    );

    expect(await run(text)).toEqual([{ result: 'A' }]);
  });
});
