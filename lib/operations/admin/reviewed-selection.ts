import type { DeadLetterFilter } from './filters.js';
import type { OutboxAdmin } from './outbox-admin.js';

/**
 * Counts the dead letters that match, and gives the time that ends them. With that as `until`, a
 * person who confirms the count acts on none that died while they were deciding.
 */
export async function reviewDeadLetters(
  admin: OutboxAdmin,
  filter: DeadLetterFilter,
): Promise<{ count: number; until: Date } | undefined> {
  const [newest] = await admin.deadLetters({
    ...filter,
    order: 'newest',
    limit: 1,
    payloads: false,
  });
  if (!newest) return undefined;
  const until = new Date(newest.failedAt.getTime() + 1);
  return { count: await admin.countDeadLetters({ ...filter, until, limit: undefined }), until };
}
