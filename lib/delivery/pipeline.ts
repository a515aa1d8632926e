import { concatMap, defer, filter, type Observable, of, repeat, takeWhile, tap } from 'rxjs';
import type { Database } from '../postgres/database.js';
import { StaleWriterError } from '../postgres/errors.js';
import { reconnect, type ReconnectHooks } from '../postgres/reconnect.js';
import type { Exchanger } from './exchanger.js';
import type { Pace } from './pace.js';
import type { Workers } from './workers.js';

/**
 * The life of a subscription's messages. One exchange is in flight at a time, under `timeout()`. It
 * settles whatever has finished, renews the leases and makes the next claim. Held messages and
 * running handlers outlive a session, so the next one writes their outcomes and confirms their leases.
 *
 * It completes when the subscriber has drained, and never fails.
 */
export function subscriberPipeline(
  database: Database,
  { pace, exchanger, workers }: { pace: Pace; exchanger: Exchanger; workers: Workers },
  hooks: ReconnectHooks,
): Observable<unknown> {
  const session$ = defer(() => {
    const { generation } = database;
    exchanger.recover();
    return pace.untilDue().pipe(
      takeWhile(() => !pace.drained),
      tap(() => {
        if (database.generation !== generation) throw new StaleWriterError('The generation moved');
      }),
      concatMap(() => exchanger.exchange(generation)),
      repeat({ delay: () => pace.betweenExchanges() }),

      // A large claim is read while the next exchange is already under way.
      concatMap((claim) => (claim ? exchanger.read(claim, generation) : of(undefined))),
      tap(() => {
        workers.start();
        pace.checkSoon();
      }),

      // What gets through counts as a recovery, so a claim that keeps failing keeps backing off.
      filter(() => !pace.firstClaimOwed),
    );
  });
  return session$.pipe(reconnect(database, hooks));
}
