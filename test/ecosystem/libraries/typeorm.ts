import type pg from 'pg';
import type * as TypeOrm from 'typeorm';
import type { Connect, LibraryOptions } from './library.js';

type Module = Pick<typeof TypeOrm, 'DataSource'>;

function open(
  typeorm: Module,
  url: string,
  { max, pool, log }: LibraryOptions,
): Promise<TypeOrm.DataSource> {
  const logger = log && {
    log,
    logQuery: log,
    logQueryError: log,
    logQuerySlow: log,
    logSchemaBuild: log,
    logMigration: log,
  };
  // TypeORM makes its pool with `new driver.Pool()`.
  const driver = pool && {
    Pool: function (): pg.Pool {
      return pool;
    },
  };
  return new typeorm.DataSource({
    type: 'postgres',
    url,
    poolSize: max,
    logger,
    driver,
  }).initialize();
}

export function connectEntityManager(typeorm: Module): Connect<TypeOrm.EntityManager> {
  return async (url, options) => {
    const source = await open(typeorm, url, options);
    return {
      outside: [source, source.manager],
      transaction: (work) => source.transaction(work),
      savepoint: (tx, work) => tx.transaction(work),
      execute: (tx, statement) => tx.query(statement),
      close: () => source.destroy(),
    };
  };
}

export function connectQueryRunner(typeorm: Module): Connect<TypeOrm.QueryRunner> {
  return async (url, options) => {
    const source = await open(typeorm, url, options);
    const idle = source.createQueryRunner();
    return {
      outside: [idle, idle.manager],
      async transaction(work) {
        const runner = source.createQueryRunner();
        return runner.manager.transaction(() => work(runner)).finally(() => runner.release());
      },
      savepoint: (tx, work) => tx.manager.transaction(() => work(tx)),
      execute: (tx, statement) => tx.query(statement),
      close: () => source.destroy(),
    };
  };
}
