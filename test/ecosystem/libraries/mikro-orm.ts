import { type EntityManager, MikroORM } from '@mikro-orm/postgresql';
import type { Connect } from './library.js';

export const connectMikroOrm: Connect<EntityManager> = async (url, { max, log }) => {
  const orm = await MikroORM.init({
    clientUrl: url,
    pool: { min: 0, max },
    entities: [],
    discovery: { warnWhenNoEntities: false },
    ...(log && { debug: ['query', 'query-params'], logger: log }),
  });
  return {
    outside: [orm.em, orm.em.fork()],
    transaction: (work) => orm.em.fork().transactional(work),
    savepoint: (tx, work) => tx.transactional(work),
    execute: (tx, statement) => tx.execute(statement),
    close: () => orm.close(),
  };
};
