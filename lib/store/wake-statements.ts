import { identifier, type Sql, sql } from '../postgres/sql.js';
import { Signal } from './schema/wake-functions.js';

export type GateState = 'held' | 'covered' | 'open';

/** The statements of a listening session. */
export class WakeStatements {
  private readonly schema: Sql;

  constructor(private readonly schemaName: string) {
    this.schema = identifier(schemaName);
  }

  listen(): Sql {
    return sql`listen ${this.schema}`;
  }

  unlisten(): Sql {
    return sql`unlisten ${this.schema}`;
  }

  sendProof(token: string): Sql {
    return sql`select pg_notify(${this.schemaName}, ${Signal.proof + token})`;
  }

  /** Has the server end a session that falls silent, so that it does not keep its gates. */
  boundSession(idleMs: number, statementMs: number): Sql {
    return sql`set idle_session_timeout = ${idleMs}; set statement_timeout = ${statementMs}`;
  }

  /** Gives `{ topic, state }` for each topic in `close`. With empty lists it is a heartbeat. */
  moveGates(open: readonly string[], close: readonly string[], wake: readonly string[]): Sql {
    return sql`select topic, ${this.schema}.close_gate(topic) as state from unnest(${close}::text[]) topic
      union all
      select null, ${this.schema}.open_gate(topic)::text from unnest(${open}::text[]) topic
      union all
      select null, ${this.schema}.wake(topic)::text from unnest(${wake}::text[]) topic`;
  }
}
