import pg from 'pg';

/** One database library, connected, behind the calls that tests and benchmarks need. */
export interface Library<Tx = unknown> {
  /** What an app might pass by mistake: the library's handles that are in no transaction. */
  readonly outside: readonly unknown[];
  /** Commits if `work` resolves. `work` gets what the library hands out. */
  transaction<T>(work: (tx: Tx) => Promise<T>): Promise<T>;
  /** Rolls back to a savepoint if `work` rejects. */
  savepoint(tx: Tx, work: (tx: Tx) => Promise<unknown>): Promise<unknown>;
  execute(tx: Tx, statement: string): Promise<unknown>;
  close(): Promise<unknown>;
}

export interface LibraryOptions {
  /** The most connections to open. */
  readonly max: number;
  /** Used in place of the URL by the libraries that accept a pool. `close` ends it. */
  readonly pool?: pg.Pool;
  /** Gets what the library's own query log gets. */
  readonly log?: (...parts: unknown[]) => void;
}

export type Connect<Tx = unknown> = (url: string, options: LibraryOptions) => Promise<Library<Tx>>;

/** `end` resolves before its sockets close, so dropping the database can still hit an idle client. */
export function createPool(config: pg.PoolConfig, driver = pg): pg.Pool {
  return new driver.Pool(config).on('error', () => {});
}

/** For the libraries that leave transactions or savepoints to SQL. */
export async function bracket<T>(
  run: (statement: string) => Promise<unknown>,
  [begin, commit, rollback]: readonly [string, string, string],
  work: () => Promise<T>,
): Promise<T> {
  await run(begin);
  try {
    const result = await work();
    await run(commit);
    return result;
  } catch (error) {
    await run(rollback);
    throw error;
  }
}

export const TRANSACTION = ['begin', 'commit', 'rollback'] as const;
export const SAVEPOINT = ['savepoint part', 'release part', 'rollback to part'] as const;
