import { createFailoverPool } from '../../../lib/index.js';
import { createCluster, onCleanup, startApp, until } from '../../support/index.js';
import { type Connect, libraries, type Library } from '../libraries/index.js';
import { subscriber } from '../subscriber.js';

const ACCEPT_A_POOL = ['pg', 'TypeORM', 'Prisma', 'Prisma 8', 'Drizzle', 'Kysely', 'Knex'] as const;

describe('createFailoverPool across a promotion', () => {
  const connected = new Map<string, Library>();
  const received: unknown[] = [];
  let place: (name: string, id: string) => Promise<unknown>;
  let orders: (name: string) => Promise<unknown[]>;

  beforeAll(async () => {
    const primary = await createCluster();
    await primary.query('create table orders (library text, id text)');
    const standby = await primary.standby({ synchronous: true });
    onCleanup(() => standby.destroy());
    const url = `postgres://postgres@127.0.0.1:${standby.port},127.0.0.1:${primary.port}/postgres`;
    const { outbox } = await startApp({
      url,
      providers: [subscriber('order', (payload) => void received.push(payload))],
    });
    place = (name, id) => {
      const library = connected.get(name)!;
      return library.transaction(async (tx) => {
        await library.execute(tx, `insert into orders values ('${name}', '${id}')`);
        // At once, so that the later ones find the connection busy.
        await Promise.all([1, 2].map((n) => outbox.publish('order', `${name} ${id} ${n}`, { tx })));
      });
    };
    orders = (name) =>
      standby.query('select id from orders where library = $1 order by id', [name]);

    for (const name of ACCEPT_A_POOL) {
      const connect: Connect = libraries[name];
      const library = await connect(primary.url, {
        max: 2,
        pool: createFailoverPool(url, { max: 2 }),
      });
      onCleanup(() => library.close());
      connected.set(name, library);
      await place(name, 'before');
    }
    await primary.kill();
    await standby.promote();
  });

  it.each(ACCEPT_A_POOL)('lets %s publish on the new primary', async (name) => {
    await place(name, 'after');

    const expected = ['before 1', 'before 2', 'after 1', 'after 2'].map((id) => `${name} ${id}`);
    await until(() => expected.every((payload) => received.includes(payload)));
    expect(await orders(name)).toEqual([{ id: 'after' }, { id: 'before' }]);
  });
});
