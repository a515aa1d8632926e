import { createHash } from 'node:crypto';
import { firstMigration } from '../../lib/store/migrations/first.js';

// A migration is put together from shared fragments, so an edit elsewhere can change it unnoticed.
// Databases that have run it would never get that change: it belongs in a new migration.
it('leaves the first migration as it was released', () => {
  const digest = createHash('sha256').update(firstMigration('outbox').text).digest('hex');

  expect(digest).toBe('fa36b7699f09956ae9fe8e361b82b4ecd90195926daa9d3f940339234ecfbbd9');
});
