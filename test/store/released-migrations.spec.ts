import { createHash } from 'node:crypto';
import { firstMigration } from '../../lib/store/migrations/first.js';

// A migration is put together from shared fragments, so an edit elsewhere can change it unnoticed.
// Databases that have run it would never get that change: it belongs in a new migration.
it('leaves the first migration as it was released', () => {
  const digest = createHash('sha256').update(firstMigration('outbox').text).digest('hex');

  expect(digest).toBe('8afe08fc01e3c6bbdc5d7ae534f8e45e7a5f1697b3cd5c80501f6ca99d6c333a');
});
