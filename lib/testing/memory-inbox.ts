import type { MemoryQueue } from './memory-queue.js';
import type { MemoryTransaction, MemoryTransactions } from './memory-transaction.js';

/** Answers the one statement of the real `OutboxInbox`, which so keeps its own checks. */
export class MemoryInbox {
  private readonly records = new Map<string, { expiresAt: number; writtenBy: MemoryTransaction }>();

  constructor(
    private readonly transactions: MemoryTransactions,
    private readonly clock: Pick<MemoryQueue, 'now'>,
  ) {}

  query(
    tx: unknown,
    call: string,
    _text: string,
    [source, id, retentionMs]: (string | null)[],
  ): Promise<Record<string, unknown>[]> {
    const key = `${source}\0${id}`;
    return this.transactions.within({ tx }, call, async (transaction) => {
      let record = this.records.get(key);
      while (record?.writtenBy.open && record.writtenBy !== transaction) {
        await record.writtenBy.ended();
        record = this.records.get(key);
      }
      if (record && record.expiresAt >= this.clock.now) return [];
      this.records.set(key, {
        expiresAt: this.clock.now + Number(retentionMs),
        writtenBy: transaction,
      });
      transaction.onRollback(() => this.records.delete(key));
      return [{ id }];
    });
  }
}
