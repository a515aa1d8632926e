import { SchemaError } from '../../lib/index.js';
import { fail, record, TOPIC } from '../delivery/stage/index.js';
import { createDatabase, serverUrl, startApp, until } from '../support/index.js';

const createIn = (encoding: string) =>
  createDatabase(serverUrl(), `encoding '${encoding}' locale 'C' template template0`);

describe("a database's encoding", () => {
  it.each(['LATIN1', 'WIN1252'])('is refused before any DDL if it is %s', async (encoding) => {
    const { url, query } = await createIn(encoding);
    const starting = startApp({ url });
    await expect(starting).rejects.toThrow(SchemaError);
    await expect(starting).rejects.toThrow(`encoding is ${encoding}`);
    expect(await query("select from pg_namespace where nspname = 'outbox'")).toEqual([]);
  });

  it('may be SQL_ASCII, which keeps any payload, key and error', async () => {
    const text = 'can’t 😀 \u0001';
    const worker = record({ retry: false }, () => fail(new Error(text)));
    const app = await startApp({ ...(await createIn('SQL_ASCII')), providers: [worker.provider] });
    await app.outbox.publishMany(
      ['a', 'b'].map((key) => ({ topic: TOPIC, payload: text, key: key + text })),
      { standalone: true },
    );
    await until(async () => (await app.admin.countDeadLetters()) === 2);
    expect(await app.admin.deadLetters({ key: `a${text}` })).toMatchObject([
      { payload: text, errors: [{ message: text }] },
    ]);
  });
});
