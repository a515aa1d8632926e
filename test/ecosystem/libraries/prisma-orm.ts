import { defineContract, postgres15, postgresDriver } from '@prisma/orm-postgres/contract-builder';
import postgres, { type PostgresTransactionContext } from '@prisma/orm-postgres/runtime';
import { type Connect, createPool } from './library.js';

const contract = defineContract(
  { requiredCapabilities: [...postgres15, ...postgresDriver] },
  ({ field, model, type }) => ({
    models: {
      Order: model('Order', { fields: { id: field.column(type.String()).id() } }).sql({
        table: 'orders',
      }),
    },
  }),
);

export const connectPrismaOrm: Connect<PostgresTransactionContext<typeof contract>> = async (
  url,
  { max, pool = createPool({ connectionString: url, max }) },
) => {
  const db = postgres({ contract, pg: pool, verifyContractSignature: false });
  return {
    outside: [db],
    transaction: (work) => db.transaction(work),
    savepoint: (tx, work) => tx.transaction(work),
    execute: async (tx, statement) =>
      tx.execute(
        tx.raw
          .sql(Object.assign([statement], { raw: [statement] }))
          .affectedCount()
          .build(),
      ),
    close: () => db.close().then(() => pool.end()),
  };
};
