import { PrismaPg } from '@prisma/adapter-pg';
import { type Prisma, PrismaClient } from '@prisma/client';
import { bracket, type Connect, SAVEPOINT } from './library.js';

export function connectPrisma({ extended = false } = {}): Connect<Prisma.TransactionClient> {
  return async (url, { max, pool }) => {
    const adapter = new PrismaPg(pool ?? { connectionString: url, max }, {
      disposeExternalPool: true,
    });
    const plain = new PrismaClient({
      adapter,
      transactionOptions: { maxWait: 60_000, timeout: 60_000 },
    });
    const client = extended ? (plain.$extends({ name: 'extension' }) as PrismaClient) : plain;
    return {
      outside: [client],
      transaction: (work) => client.$transaction(work),
      savepoint: (tx, work) =>
        bracket(
          (text) => tx.$executeRawUnsafe(text),
          SAVEPOINT,
          () => work(tx),
        ),
      execute: (tx, statement) => tx.$executeRawUnsafe(statement),
      close: () => plain.$disconnect(),
    };
  };
}
