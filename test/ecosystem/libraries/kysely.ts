import type * as Kysely from 'kysely';
import { bracket, type Connect, createPool, SAVEPOINT } from './library.js';

export function connectKysely(kysely: typeof Kysely): Connect<Kysely.Transaction<unknown>> {
  return async (url, { max, log, pool = createPool({ connectionString: url, max }) }) => {
    const db = new kysely.Kysely<unknown>({
      dialect: new kysely.PostgresDialect({ pool }),
      log,
      plugins: [new kysely.CamelCasePlugin()],
    });
    const execute = (tx: Kysely.Transaction<unknown>, statement: string): Promise<unknown> =>
      kysely.sql.raw(statement).execute(tx);
    return {
      outside: [db],
      transaction: (work) => db.transaction().execute(work),
      savepoint: (tx, work) =>
        bracket(
          (text) => execute(tx, text),
          SAVEPOINT,
          () => work(tx),
        ),
      execute,
      close: () => db.destroy(),
    };
  };
}
