import { catchError, defer, map, type Observable } from 'rxjs';
import type { Connection } from './connection.js';
import type { Host } from './hosts.js';
import { sqlState } from './sql-state.js';
import { type Sql, sql } from './sql.js';

/** Which server answers on a connection, and in what role. */
export interface Identity {
  readonly role: 'primary' | 'standby' | 'read-only';
  /** Tells one server process from another. */
  readonly startedAt: string;
  /** Shared by a primary and all its copies. */
  readonly systemId: string | undefined;
  /** Rises with each promotion. Unknown on a standby. */
  readonly timeline: number | undefined;
}

interface Row {
  role: Identity['role'];
  started: string;
  system: string | null;
  wal: string | null;
}

const SYSTEM = sql`(select system_identifier::text from pg_catalog.pg_control_system())`;
// pg_control_checkpoint() also has a timeline, but it lags a promotion.
const WAL_FILE = sql`case when not pg_catalog.pg_is_in_recovery()
  then pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()) end`;

function question(system: Sql | null, walFile: Sql | null): Sql {
  return sql`select case when pg_catalog.pg_is_in_recovery() then 'standby'
      when pg_catalog.current_setting('transaction_read_only') = 'on' then 'read-only'
      else 'primary' end as role,
    extract(epoch from pg_catalog.pg_postmaster_start_time())::text as started,
    ${system} as system, ${walFile} as wal`;
}

/** Managed services withhold some functions, so each question asks for less than the one before. */
const QUESTIONS = [
  question(SYSTEM, WAL_FILE),
  question(null, WAL_FILE),
  question(SYSTEM, null),
  question(null, null),
];
const WITHHELD = /^(42501|42883|0A000|55000|XX000)$/;

/** Remembered, or every heartbeat would put an error into the server's log. */
const questionFor = new WeakMap<Host, number>();

export function identify(
  connection: Connection,
  host: Host,
  timeoutMs: number,
): Observable<Identity> {
  return defer(() => {
    const index = questionFor.get(host) ?? 0;
    return connection.query(QUESTIONS[index]!, timeoutMs).pipe(
      map(([result]) => toIdentity(result!.rows[0] as Row)),
      catchError((error: unknown) => {
        if (!WITHHELD.test(sqlState(error) ?? '') || !QUESTIONS[index + 1]) throw error;
        questionFor.set(host, index + 1);
        return identify(connection, host, timeoutMs);
      }),
    );
  });
}

function toIdentity({ role, started, system, wal }: Row): Identity {
  return {
    role,
    startedAt: started,
    systemId: system ?? undefined,
    timeline: wal === null ? undefined : parseInt(wal.slice(0, 8), 16),
  };
}

/** Whether the server seen is the expected one, and still writable. */
export function isStillPrimary(seen: Identity, expected: Identity): boolean {
  return seen.role === 'primary' && seen.startedAt === expected.startedAt;
}
