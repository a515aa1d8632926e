import type { TransactionAdapter } from '../../options/transaction-adapter.js';
import { transactionEnded } from './guard.js';
import { hasMethods } from './has-methods.js';

interface PrismaClient {
  $queryRawUnsafe(text: string, ...values: unknown[]): PromiseLike<Record<string, unknown>[]>;
}

/** Prisma's code for a transaction that has ended or timed out. */
const TRANSACTION_CLOSED = 'P2028';

export const prismaAdapter: TransactionAdapter = {
  name: 'Prisma',
  recognizes: (handle) => hasMethods(handle, '$queryRawUnsafe'),
  open(handle) {
    // Since Prisma 7 a transaction's client has `$transaction`, so that cannot tell them apart.
    if (hasMethods(handle, '$connect')) return undefined;
    return async (text, values) => {
      try {
        return await (handle as PrismaClient).$queryRawUnsafe(text, ...values);
      } catch (error) {
        throw (error as { code?: string }).code === TRANSACTION_CLOSED
          ? transactionEnded(error)
          : error;
      }
    };
  },
};
