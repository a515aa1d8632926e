/**
 * Statements that do nothing inside a transaction block and fail outside one. Sent in the same
 * round trip as a write, they make the server itself skip a write that would commit on its own.
 */
export const GUARD = ['savepoint outbox_guard', 'release outbox_guard'] as const;

/** The SQLSTATE with which the guard fails. */
export const NO_ACTIVE_TRANSACTION = '25P01';

/** For an adapter that learns only while it runs a statement that the transaction has ended. */
export function transactionEnded(cause: unknown): Error {
  return Object.assign(new Error('The transaction has ended', { cause }), {
    code: NO_ACTIVE_TRANSACTION,
  });
}
