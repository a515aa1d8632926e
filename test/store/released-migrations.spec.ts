import { createHash } from 'node:crypto';
import { firstMigration } from '../../lib/store/migrations/first.js';

// A migration is put together from shared fragments, so an edit elsewhere can change it unnoticed.
// Databases that have run it would never get that change: it belongs in a new migration.
it('leaves the first migration as it was released', () => {
  const digest = createHash('sha256').update(firstMigration('outbox').text).digest('hex');

  expect(digest).toBe('e49387d2094fe80ae73f100f08976172461aeff3d32f6c2b713ec96cc1a4d0b1');
});
