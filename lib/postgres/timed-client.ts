import type { PoolClient, QueryResult } from 'pg';
import { abortClient, noAnswer } from './connection.js';
import { startDeadline } from './deadline.js';
import type { PrimaryClient } from './primary-client.js';

export type QueryArguments = [query: unknown, values?: unknown, callback?: unknown];

/**
 * One checkout of a pooled client, with a deadline on each statement. It watches the client rather
 * than wrapping results, so it is the same for promises, callbacks and cursors.
 */
export class TimedClient {
  readonly client: PrimaryClient & PoolClient;
  private cancel: (() => void) | undefined;

  constructor(
    client: PoolClient,
    private readonly timeoutMs: number,
  ) {
    this.client = client as PrimaryClient & PoolClient;
    this.client.on('drain', this.stop);
    this.client.connection.on('readyForQuery', this.restart).on('portalSuspended', this.restart);
  }

  query<Result = Promise<QueryResult>>(...args: QueryArguments): Result {
    const result = (this.client.query as (...args: QueryArguments) => Result)(...args);
    this.cancel ??= startDeadline(this.timeoutMs, this.expire);
    return result;
  }

  /** The pool destroys a client that is broken or not `reusable`. */
  release(reusable: boolean): void {
    this.stop();
    this.client.off('drain', this.stop);
    this.client.connection.off('readyForQuery', this.restart).off('portalSuspended', this.restart);
    this.client.release(!reusable);
  }

  private readonly stop = (): void => {
    this.cancel?.();
    this.cancel = undefined;
  };

  /** A statement has ended, and the deadline still runs only if another was queued behind it. */
  private readonly restart = (): void => {
    if (!this.cancel) return;
    this.cancel();
    this.cancel = startDeadline(this.timeoutMs, this.expire);
  };

  private readonly expire = (): void => abortClient(this.client, noAnswer(this.timeoutMs));
}
