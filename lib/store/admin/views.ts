import { type Sql, sql } from '../../postgres/sql.js';

/** Whether a live lease holds delivery `d`. */
export function isRunning(s: Sql): Sql {
  return sql`(((d.subscription_id, d.seq) in (
    select subscription_id, unnest(seqs) from ${s}.leases where expires_at > now())) is true)`;
}

/** The state of delivery `d` in an operator's words. The stored one lags, as only claims move it. */
export function pendingState(s: Sql): Sql {
  return sql`case
    when d.wake_at > now() then case when d.attempts > 0 then 'retrying' else 'delayed' end
    when ${isRunning(s)} then 'running'
    when d.key is not null and (exists (select from ${s}.dead_letters l
        where l.subscription_id = d.subscription_id and l.key = d.key and holds_key offset 0)
      or (select (h.turn, h.due_at, h.seq) < (d.turn, d.due_at, d.seq) from ${s}.deliveries h
        where h.subscription_id = d.subscription_id and h.key = d.key and h.turn is not null
        order by h.turn, h.due_at, h.seq limit 1)) then 'blocked'
    else 'ready' end`;
}

export function views(s: Sql): Sql {
  return sql`
-- A null subscription means that the topic has none yet.
create view ${s}.pending_messages as
select d.id, u.name as subscription, d.topic, d.key, ${pendingState(s)} as state, d.attempts,
  d.created_at, coalesce(d.wake_at, d.due_at) as due_at, d.errors -> -1 ->> 'message' as last_error,
  d.correlation_id, d.dedupe_id, d.headers::json as headers, d.payload, d.errors
from ${s}.deliveries d left join ${s}.subscriptions u on u.id = d.subscription_id
where d.subscription_id = 0 or u.name is not null;

create view ${s}.dead_messages as
select d.id, u.name as subscription, d.topic, d.key, d.reason, d.holds_key, d.attempts,
  d.created_at, d.failed_at, d.errors -> -1 ->> 'message' as last_error,
  d.correlation_id, d.headers::json as headers, d.payload, d.errors
from ${s}.dead_letters d join ${s}.subscriptions u on u.id = d.subscription_id;

-- The topics that have deliveries in a state, at one index probe each.
create function ${s}.backlog_topics(p_subscription integer, p_state ${s}.delivery_state)
returns setof text language sql stable rows 3 as $$
  with recursive found(topic) as (
    select '' collate "C"
    union all
    select (select d.topic from ${s}.deliveries d where subscription_id = p_subscription
      and state = p_state and d.topic > found.topic order by d.topic limit 1)
    from found where topic is not null
  )
  select topic from found where topic <> ''
$$;
`;
}
