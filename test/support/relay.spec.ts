import { createDatabase, queryOnce, startRelay, until } from './index.js';

describe('Relay', () => {
  it('holds a statement back while silent, and delivers it once restored', async () => {
    const { url, query } = await createDatabase();
    const relay = await startRelay(url);
    relay.tap((link, chunk) => chunk.includes('create table') && link.blackhole());

    const created = queryOnce(relay.url, 'create table notes ()');
    await until(() => relay.links[0]?.sent.includes('create table'));
    expect(await query(`select to_regclass('notes') as name`)).toEqual([{ name: null }]);

    relay.restore();
    await created;
    expect(await query(`select to_regclass('notes') as name`)).toEqual([{ name: 'notes' }]);
  });

  it('fails the statement on a connection that it cuts', async () => {
    const relay = await startRelay((await createDatabase()).url);
    relay.tap((link, chunk) => chunk.includes('select') && link.cut());

    await expect(queryOnce(relay.url, 'select')).rejects.toThrow(/terminated|ECONNRESET/);
  });
});
