import { createHash } from 'node:crypto';
import { firstMigration } from '../../lib/store/migrations/first.js';

// A migration is put together from shared fragments, so an edit elsewhere can change it unnoticed.
// Databases that have run it would never get that change: it belongs in a new migration.
it('leaves the first migration as it was released', () => {
  const digest = createHash('sha256').update(firstMigration('outbox').text).digest('hex');

  expect(digest).toBe('ccba4c403f9350c1d72991454332710807e9598861752e1b65cb6beeb0b78166');
});
