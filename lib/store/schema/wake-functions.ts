import { type Sql, sql } from '../../postgres/sql.js';

/** A notification is one of these letters, then the topic. */
export const Signal = {
  /** There is work. */
  work: 'w',
  /** There is work, and publishers are queueing for the server's NOTIFY lock to say so. */
  crowded: 'c',
  /** The topic's gate was opened, so publishers have stopped notifying. */
  opened: 'o',
  /** A listener's test that notifications arrive; a token takes the topic's place. */
  proof: 'p',
} as const;

/**
 * NOTIFY serialises commits across the whole server, so publishers only notify while a sleeping
 * subscriber holds the topic's gate, an advisory lock. The channel is the schema's name.
 */
export function wakeFunctions(s: Sql, schemaName: string): Sql {
  return sql`
create function ${s}.gate(p_topic text) returns bigint language sql immutable
  as $$ select hashtextextended(${schemaName} || ':' || p_topic collate "C", 0) $$;

create function ${s}.wake(p_topic text) returns void language sql
  as $$ select pg_notify(${schemaName}, ${Signal.work} || p_topic) $$;

-- Runs at commit. A subscriber that wins the gate therefore sees all who passed it in silence.
create function ${s}.announce() returns trigger language plpgsql as $$
begin
  if not pg_try_advisory_xact_lock_shared(${s}.gate(new.topic)) then
    perform pg_notify(${schemaName},
      case when pg_try_advisory_xact_lock(${s}.gate('')) then ${Signal.work}
        else ${Signal.crowded} end || new.topic);
  end if;
  return null;
end $$;

create constraint trigger announce after insert or update of id on ${s}.deliveries
  deferrable initially deferred for each row when (new.announce) execute function ${s}.announce();

-- Waits, but not long, for the publisher that is committing a notification, if there is one.
create function ${s}.await_commit() returns void language plpgsql set lock_timeout = 10 as $$
begin
  perform pg_advisory_xact_lock_shared(${s}.gate(''));
  raise lock_not_available; -- only an error lets go of the lock before the transaction ends
exception when lock_not_available then null;
end $$;

-- 'held' by this session now, 'covered' by another sleeper, or still 'open' as a publisher commits.
-- It never waits: a session that waits gets no notifications.
create function ${s}.close_gate(p_topic text) returns text language sql as $$
  select case when pg_try_advisory_lock(${s}.gate(p_topic)) then 'held'
    when pg_try_advisory_xact_lock_shared(${s}.gate(p_topic)) then 'open' else 'covered' end
$$;

create function ${s}.open_gate(p_topic text) returns void language sql as $$
  select pg_advisory_unlock(${s}.gate(p_topic));
  select pg_notify(${schemaName}, ${Signal.opened} || p_topic);
$$;
`;
}
