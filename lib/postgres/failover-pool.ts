import { type ClientConfig, Pool, type PoolClient, type PoolConfig } from 'pg';
import { firstValueFrom, Observable } from 'rxjs';
import type { PrimaryEvent } from '../events/primary.events.js';
import { resolveHosts } from './hosts.js';
import { isConnectError, PrimaryClient } from './primary-client.js';
import { persist } from './primary-connection.js';
import { PrimaryTracker } from './primary-tracker.js';

type Checkout = (
  error: Error | undefined,
  client: PoolClient | undefined,
  release: (error?: Error | boolean) => void,
) => void;

/** A pg pool whose clients connect to whichever server is the primary. */
export class PrimaryPool extends Pool {
  readonly #tracker: PrimaryTracker;
  readonly #waitMs: number;

  /** `waitMs` bounds the wait for a client. `overrides` are laid over the hosts' own settings. */
  constructor(
    tracker: PrimaryTracker,
    config: PoolConfig,
    waitMs: number,
    overrides: ClientConfig = {},
  ) {
    class BoundClient extends PrimaryClient {
      constructor() {
        super(tracker, tracker.last!, overrides);
      }
    }
    // pg's own timer would not know of outages or of this process's pauses.
    super({ ...config, connectionTimeoutMillis: 0, Client: BoundClient });
    this.#tracker = tracker;
    this.#waitMs = waitMs;
    // The pool has already dropped the idle client that this tells of.
    this.on('error', () => undefined);
  }

  override connect(): Promise<PoolClient>;
  override connect(callback: Checkout): void;
  override connect(callback?: Checkout): Promise<PoolClient> | void {
    const client = this.checkOut();
    if (!callback) return client;
    client.then(
      (ready) => process.nextTick(callback, undefined, ready, ready.release.bind(ready)),
      (error: Error) => process.nextTick(callback, error, undefined, () => undefined),
    );
  }

  private checkOut(): Promise<PoolClient> {
    const ready = this.#tracker.current && this.idleCount > this.waitingCount;
    if (ready || this.ending) return super.connect();
    const attempt = new Observable<PoolClient>((subscriber) => {
      super.connect((error, client) => {
        if (!client) subscriber.error(error);
        else if (subscriber.closed) client.release();
        else subscriber.next(client);
      });
    });
    return firstValueFrom(persist(this.#tracker, this.#waitMs, () => attempt, isConnectError));
  }
}

/** Owns its tracker, which starts with the first query and stops with `end`. */
class FailoverPool extends PrimaryPool {
  readonly #tracker: PrimaryTracker;

  constructor(connectionString: string, config: PoolConfig) {
    const hosts = resolveHosts({ connectionString, connection: config });
    const { connectTimeoutMs } = hosts[0]!;
    const tracker = new PrimaryTracker(hosts, connectTimeoutMs, (event: PrimaryEvent) =>
      process.nextTick(() => this.emit('primary', event)),
    );
    super(tracker, config, connectTimeoutMs);
    this.#tracker = tracker;
  }

  override end(): Promise<void>;
  override end(callback: (error?: Error) => void): void;
  override end(callback?: (error?: Error) => void): Promise<void> | void {
    // Clients that are still checked out need the tracker until they come back.
    const ended = super.end().then(() => this.#tracker.close());
    if (!callback) return ended;
    ended.then(() => callback(), callback);
  }
}

/**
 * A `pg.Pool` that follows the primary through failovers, for the app's own queries or ORM.
 *
 * While there is no primary, a checkout waits for one, up to `connect_timeout`. Statements that are
 * running when the primary changes fail, and are never repeated. The pool's `'primary'` event
 * carries each `PrimaryEvent`.
 */
export function createFailoverPool(connectionString: string, config: PoolConfig = {}): Pool {
  return new FailoverPool(connectionString, config);
}
