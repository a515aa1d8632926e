import { Client, type ClientConfig, type DatabaseError } from 'pg';
import { Observable, switchMap } from 'rxjs';
import { requireChannelBinding } from './channel-binding.js';
import { abortClient, Connection } from './connection.js';
import { deadline } from './deadline.js';
import { QueryTimeoutError } from './errors.js';
import { untilPrimaryChanges, verify } from './primary-connection.js';
import type { PrimaryTracker } from './primary-tracker.js';
import type { Server } from './probe.js';
import { routeConfig } from './route.js';
import { READ_ONLY_TRANSACTION } from './sql-state.js';

type Connected = (error: Error | null, client?: Client) => void;

const connectErrors = new WeakSet<Error>();

/** Tells a failure to connect from the errors of the app's own pool hooks. */
export function isConnectError(error: Error): boolean {
  return connectErrors.has(error);
}

const breakages = new WeakSet<object>();

/** Whether this error is how one of these clients lost its connection. */
export function brokeConnection(error: object): boolean {
  return breakages.has(error);
}

/** A pg client for the app's own statements. It lives only as long as its server is the primary. */
export class PrimaryClient extends Client {
  /** Why the connection broke. pg tells only the statements that were running at the time. */
  failure: Error | undefined;

  constructor(
    private readonly tracker: PrimaryTracker,
    private readonly server: Server,
    overrides: ClientConfig,
  ) {
    super({ ...routeConfig(server.route), ...overrides });
    // People log clients, and both of these lead to the password.
    Object.defineProperties(this, {
      tracker: { enumerable: false },
      server: { enumerable: false },
    });
    // A checked-out client has no other listener, and an unheard error would end the process.
    this.on('error', (error) => {
      this.failure ??= error;
      breakages.add(error);
    });
    this.connection.on('error', () => undefined);
    if (server.route.host.channelBinding)
      requireChannelBinding(this, (error) => abortClient(this, error));
    this.connection.on('errorMessage', ({ code }: DatabaseError) => {
      if (code === READ_ONLY_TRANSACTION) tracker.suspect();
    });
  }

  override connect(): Promise<Client>;
  override connect(callback: Connected): void;
  override connect(callback?: Connected): Promise<Client> | void {
    if (callback) return this.establish(callback);
    return new Promise((resolve, reject) =>
      this.establish((error) => (error ? reject(error) : resolve(this))),
    );
  }

  override end(): Promise<void>;
  override end(callback: (error: Error) => void): void;
  override end(callback?: (error: Error) => void): Promise<void> | void {
    // After its goodbye pg waits for the server to hang up, which a silent one never does.
    const { stream } = this.connection;
    stream.once('finish', () => stream.destroy());
    return callback ? super.end(callback) : super.end();
  }

  private establish(callback: Connected): void {
    const { route } = this.server;
    const { connectTimeoutMs } = route.host;
    let established = false;
    const lifetime = new Observable<void>((subscriber) => {
      super.connect((error: Error | null) => (error ? subscriber.error(error) : subscriber.next()));
    })
      .pipe(
        deadline(connectTimeoutMs, () => new QueryTimeoutError('The server did not answer')),
        switchMap(() => verify(new Connection(this), route, this.server)),
        untilPrimaryChanges(this.tracker),
      )
      .subscribe({
        next: () => {
          established = true;
          this.once('end', () => lifetime.unsubscribe());
          callback(null, this);
        },
        error: (error: Error) => {
          abortClient(this, error);
          if (established) return;
          connectErrors.add(error);
          process.nextTick(callback, error);
        },
      });
  }
}
