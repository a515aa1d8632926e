import {
  catchError,
  concat,
  defer,
  distinctUntilChanged,
  ignoreElements,
  map,
  merge,
  type Observable,
  of,
  repeat,
  startWith,
  switchMap,
  takeWhile,
  tap,
} from 'rxjs';
import { Connection } from './connection.js';
import { backgroundTimer } from './deadline.js';
import { identify, isStillPrimary } from './identity.js';
import type { Report, Server } from './probe.js';

/** `lost` comes with what the heartbeat found in place of its server. */
export type Pulse =
  { readonly state: 'steady' | 'late' } | { readonly state: 'lost'; readonly report: Report };

const BEAT_MS = 1000;
const RETRY_MS = 1000;
/** An answer that takes longer starts a search for a successor. It ends nothing by itself. */
export const LATE_MS = 500;

const STEADY: Pulse = { state: 'steady' };
const LATE: Pulse = { state: 'late' };

/** Keeps asking the server who it is. Behind a pooler that can change on an open connection. */
export function heartbeat(server: Server, timeoutMs: number): Observable<Pulse> {
  const { route } = server;
  const answer = (connection: Connection): Observable<Pulse> =>
    identify(connection, route.host, timeoutMs).pipe(
      map((identity) =>
        isStillPrimary(identity, server.identity)
          ? STEADY
          : { state: 'lost', report: { route, identity } },
      ),
    );

  return defer(() => {
    let worked = false;
    return Connection.open(route, { purpose: 'heartbeat' }).pipe(
      switchMap((connection) => {
        (connection.client as unknown as { unref(): void }).unref();
        return concat(
          merge(answer(connection), backgroundTimer(LATE_MS).pipe(map(() => LATE))).pipe(
            takeWhile((pulse) => pulse === LATE, true),
          ),
          backgroundTimer(BEAT_MS).pipe(ignoreElements()),
        ).pipe(repeat());
      }),
      catchError((error: Error) => of<Pulse>({ state: 'lost', report: { route, error } })),
      takeWhile((pulse) => pulse.state !== 'lost', true),
      tap((pulse) => (worked ||= pulse === STEADY)),
      repeat({
        delay: () => {
          // A connection that worked is replaced at once: only a new one shows if the server is gone.
          const waitMs = worked ? 0 : RETRY_MS;
          worked = false;
          return backgroundTimer(waitMs);
        },
      }),
      startWith(LATE),
      distinctUntilChanged(),
    );
  });
}
