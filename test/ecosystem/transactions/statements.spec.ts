import { inspect } from 'node:util';
import { TransactionRequiredError } from '../../../lib/errors.js';
import { Transactions } from '../../../lib/publishing/transactions/transactions.js';
import {
  createDatabase,
  onCleanup,
  type Relay,
  startRelay,
  type TestDatabase,
} from '../../support/index.js';
import { type Connect, libraries, type Library, variants } from '../libraries/index.js';

const transactions = new Transactions({ adapters: [] });
const INSERT = 'insert into notes values ($1::text) returning note as result';
const write = (tx: unknown, note: string | null = 'note') =>
  transactions.query(tx, 'write()', INSERT, [note]);

/** Their handles stand for the connection, with nothing to tell one loan of it from the next. */
const SAME_AS_CONNECTION = new Set([
  'pg',
  'pg in pipeline mode',
  'pg 8.11',
  'Kysely 0.27',
  'Drizzle over postgres.js 3',
]);

let db: TestDatabase;
const notes = async () =>
  (await db.query('select note from notes order by note')).map((row) => row.note);

beforeAll(async () => {
  db = await createDatabase();
  await db.query("create table notes (note text check (note not like 'secret%'))");
});
beforeEach(() => db.query('delete from notes'));

describe.each(Object.entries<Connect>({ ...libraries, ...variants }))(
  'a statement through %s',
  (name, connect) => {
    let library: Library;
    let relay: Relay;
    const logged: unknown[] = [];

    beforeAll(async () => {
      relay = await startRelay(db.url);
      // One connection, so that each transaction takes over that of the one before.
      library = await connect(relay.url, { max: 1, log: (...parts) => void logged.push(parts) });
      onCleanup(() => library.close());
    });

    it.each([null, '', '2024-01-01T00:00:00.000Z', '12', 'true', '{"a":1}', "$& $1 \\' ? :a"])(
      'binds %j unchanged',
      async (note) => {
        expect(await library.transaction((tx) => write(tx, note))).toEqual([{ result: note }]);
        expect(await notes()).toEqual([note]);
      },
    );

    it('gives no rows for a statement that has none', async () => {
      const none = (tx: unknown) =>
        transactions.query(tx, 'read()', 'select note as result from notes where note = $1::text', [
          'x',
        ]);
      expect(await library.transaction(none)).toEqual([]);
    });

    it('takes one round trip', async () => {
      const turns = await library.transaction(async (tx) => {
        await library.execute(tx, 'select 1');
        const directions: string[] = [];
        const stop = relay.tap((_link, _chunk, direction) => {
          if (directions.at(-1) !== direction) directions.push(direction);
        });
        await write(tx).finally(stop);
        return directions;
      });
      expect(turns).toHaveLength(2);
    });

    it('runs several at once in one transaction', async () => {
      await library.transaction((tx) =>
        Promise.all(['a', 'b', 'c'].map((note) => write(tx, note))),
      );
      expect(await notes()).toEqual(['a', 'b', 'c']);
    });

    it('never escapes a rollback that it races', async () => {
      for (let ticks = 0; ticks < 40; ticks++) {
        let late!: Promise<unknown>;
        const failing = library.transaction(async (tx) => {
          const writeLate = async () => {
            for (let tick = 0; tick < ticks; tick++)
              await (tick < 30 ? undefined : new Promise(setImmediate));
            return Promise.allSettled([write(tx), write(tx), write(tx)]);
          };
          late = writeLate();
          throw new Error('abandoned');
        });
        await expect(failing).rejects.toThrow('abandoned');
        await late;
      }
      expect(await notes()).toEqual([]);
    });

    if (!SAME_AS_CONNECTION.has(name)) {
      it('refuses an ended handle whose connection now serves another transaction', async () => {
        const { ended } = await library.transaction(
          async (tx) => (await write(tx, 'first'), { ended: tx }),
        );
        await library.transaction(async (tx) => {
          await library.execute(tx, 'select 1');
          await expect(write(ended)).rejects.toThrow(TransactionRequiredError);
        });
        expect(await notes()).toEqual(['first']);
      });
    }

    it('keeps its values out of errors and of the query log', async () => {
      const error = await library
        .transaction((tx) => write(tx, 'secret-value'))
        .catch((thrown) => thrown);
      expect(inspect(error, { depth: 10 })).toContain('notes_note_check');
      expect(inspect([error, logged], { depth: 10, maxArrayLength: null })).not.toContain(
        'secret-value',
      );
    });
  },
);
