import {
  BehaviorSubject,
  defer,
  distinctUntilChanged,
  exhaustMap,
  filter,
  from,
  merge,
  mergeMap,
  Observable,
  repeat,
  startWith,
  Subject,
  switchMap,
  throttle,
} from 'rxjs';
import { backgroundTimer, startDeadline } from './deadline.js';
import type { Host } from './hosts.js';
import { isWritable, probe, type Report, type Server } from './probe.js';

/** Finds a promotion that left the old primary reachable and writable. */
const ROUTINE_MS = 10_000;
const GENTLE_MS = 1000;
const REST_STEP_MS = 50;
/** How long the first writable host waits for the others, one of which may have deposed it. */
const RIVALS_MS = 250;

/** Decides when each host is probed. Hosts never wait for each other, so a silent one costs nothing. */
export class Search {
  readonly reports$: Observable<Report>;
  private readonly urgent$ = new BehaviorSubject(true);
  private readonly hints$ = new Subject<void>();

  /** `gentle` picks the hosts that are there, and that many more connections would only burden. */
  constructor(hosts: readonly Host[], gentle: (host: Host) => boolean) {
    const rounds$ = merge(
      this.urgent$.pipe(
        distinctUntilChanged(),
        switchMap((urgent) =>
          urgent ? urgentRounds() : backgroundTimer(ROUTINE_MS).pipe(repeat()),
        ),
      ),
      this.hints$.pipe(throttle(() => backgroundTimer(GENTLE_MS), { trailing: true })),
    );
    const reports$ = from(hosts).pipe(
      mergeMap((host) =>
        rounds$.pipe(
          throttle(() => rest(() => gentle(host)), { trailing: true }),
          exhaustMap(() => probe(host)),
        ),
      ),
    );
    this.reports$ = hosts.length > 1 ? newestFirst(reports$, hosts) : reports$;
  }

  /** While urgent, probing goes on without a break. */
  setUrgent(urgent: boolean): void {
    this.urgent$.next(urgent);
  }

  once(): void {
    this.hints$.next();
  }
}

/** The pause between two probes of a host. A primary that is lost meanwhile is spared no longer. */
function rest(gentle: () => boolean): Observable<void> {
  return backgroundTimer(REST_STEP_MS).pipe(
    repeat(),
    filter((_, step) => !gentle() || (step + 1) * REST_STEP_MS >= GENTLE_MS),
  );
}

/** Every 100 ms at first. In a long outage the pause grows to 1% of its length, up to a second. */
function urgentRounds(): Observable<void> {
  return defer(() => {
    const since = performance.now();
    const pauseMs = (): number => Math.min(Math.max((performance.now() - since) / 100, 100), 1000);
    return defer(() => backgroundTimer(pauseMs())).pipe(repeat(), startWith(undefined));
  });
}

/** Holds the first writable reports back for a moment, then passes them on by falling timeline. */
function newestFirst(reports$: Observable<Report>, hosts: readonly Host[]): Observable<Report> {
  return new Observable<Report>((subscriber) => {
    const unheard = new Set(hosts);
    let held: Server[] | undefined = [];
    const release = (): void => {
      const servers = held ?? [];
      held = undefined;
      servers.sort((a, b) => (b.identity.timeline ?? 0) - (a.identity.timeline ?? 0));
      for (const server of servers) subscriber.next(server);
    };
    return reports$.subscribe((report) => {
      unheard.delete(report.route.host);
      if (!held || !isWritable(report)) subscriber.next(report);
      else if (held.push(report) === 1) subscriber.add(startDeadline(RIVALS_MS, release));
      if (held?.length && unheard.size === 0) release();
    });
  });
}
