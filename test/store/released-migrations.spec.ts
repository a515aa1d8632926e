import { createHash } from 'node:crypto';
import { firstMigration } from '../../lib/store/migrations/first.js';

// A migration is put together from shared fragments, so an edit elsewhere can change it unnoticed.
// Databases that have run it would never get that change: it belongs in a new migration.
it('leaves the first migration as it was released', () => {
  const digest = createHash('sha256').update(firstMigration('outbox').text).digest('hex');

  expect(digest).toBe('ebe01b9e0db253ed125eb8701f92d4cdc8817b4b227852ef1c4c0d8c0a131a0e');
});
