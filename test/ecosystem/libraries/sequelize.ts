import { Sequelize, type Transaction } from 'sequelize';
import type { Connect } from './library.js';

export const connectSequelize: Connect<Transaction> = async (url, { max, log }) => {
  const sequelize = new Sequelize(url, {
    pool: { max },
    logging: log ?? false,
    logQueryParameters: true,
  });
  return {
    outside: [sequelize],
    transaction: (work) => sequelize.transaction(work),
    savepoint: (transaction, work) => sequelize.transaction({ transaction }, work),
    execute: (transaction, statement) => sequelize.query(statement, { transaction }),
    close: () => sequelize.close(),
  };
};
