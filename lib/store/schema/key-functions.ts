import { type Sql, sql } from '../../postgres/sql.js';
import { among, isItem, messageSize, pinnedPlans } from './fragments.js';

/**
 * Followers of a busy key are parked so that claims need not step over them. The invariant: a key's
 * head is parked only while the key is running or held by a dead letter, and whatever ends that
 * unparks it. Callers hold the subscription's lock.
 */
export function keyFunctions(s: Sql): Sql {
  return sql`
-- Parks a step's worth of the ready followers of p_keys, beyond the first p_spare; true if any.
create function ${s}.park(p_subscription integer, p_topics text[], p_keys text[], p_leased bigint[],
  p_after bigint, p_until bigint, p_spare integer) returns boolean language plpgsql as $$
begin
  update ${s}.deliveries set state = 'parked' where ctid = any (array(
    select ctid from ${s}.deliveries where ctid = any (array(
      select ctid from ${s}.deliveries
      where subscription_id = p_subscription and state = 'ready' and topic = any (p_topics)
        and seq > p_after and seq <= p_until
        and ${among('key', 'p_keys')} and not ${among('seq', 'p_leased')}
      offset p_spare limit 2000))
    for update skip locked));
  return found;
end $$;

-- Makes the head of each idle key ready; true if any was parked.
create function ${s}.unpark(p_subscription integer, p_keys text[]) returns boolean
language plpgsql ${pinnedPlans} as $$
declare
  v_running text[];
  v_unparked boolean;
begin
  if not exists (select from ${s}.deliveries
    where subscription_id = p_subscription and state = 'parked') then return false; end if;
  v_running := array(select unnest(keys) from ${s}.leases where subscription_id = p_subscription);
  with head as materialized (
    select k.key, h.tid from (select distinct unnest(p_keys) collate "C") k(key), lateral (
      select ctid as tid, state from ${s}.deliveries d
      where subscription_id = p_subscription and d.key = k.key and turn is not null
      order by turn, due_at, seq limit 1) h
    where h.state = 'parked' and not ${among('k.key', 'v_running')}
  ), unparked as (
    update ${s}.deliveries set state = 'ready' where ctid = any (array(
      select ctid from ${s}.deliveries
      where ctid = any (array(select tid from head)) and state = 'parked' for update skip locked))
    returning key
  ), deferred as (
    insert into ${s}.headless_keys (subscription_id, key)
    select p_subscription, key from head where key not in (select key from unparked)
  )
  select exists (select from unparked) into v_unparked;
  return v_unparked;
end $$;

-- For the candidates of a scan from the start, each with its own sequence value as its turn: how many
-- keys they have, if nothing can come before them. Else null, and each key's head must be looked up.
-- It gives up when the messages that wait outnumber the candidates, since look-ups are cheaper then.
create function ${s}.keys_in_order(p_subscription integer, p_topics text[], p_keys text[],
  p_run integer) returns integer language plpgsql as $$
declare
  v_waiting text[] collate "C" := array(
    select case when turn is not null then key end from ${s}.deliveries
    where subscription_id = p_subscription and state = any ('{parked,timer}')
    union all
    select key from ${s}.dead_letters where subscription_id = p_subscription and holds_key
    limit cardinality(p_keys) + 1);
begin
  if cardinality(v_waiting) > cardinality(p_keys)
    or ${s}.has_deliveries(p_subscription, array(select topic from ${s}.routes
      where subscription_id = p_subscription and topic <> all (p_topics)))
  then return null; end if;
  return (select count(*) from (
    select key, count(*) as run from (select unnest(p_keys) collate "C") k(key)
    where key is not null group by key
  ) runs having bool_and(run <= p_run and not ${among('key', 'v_waiting')}));
end $$;

-- Replaces the keyed candidates of a claim by runs taken from the head of each key, and adds runs
-- of the keys in p_freed. Oldest first, up to p_limit; "skipped" is the oldest that had no room.
create function ${s}.order_by_key(p_subscription integer, p_topics text[], p_freed text[],
  p_limit integer, p_run integer, p_suspect_at integer,
  inout tids tid[], inout seqs bigint[], inout keys text[],
  out blocked text[], out skipped bigint, out plain boolean, out bytes bigint) language plpgsql as $$
declare
  v_foreign text[];
  v_holds boolean := exists (
    select from ${s}.dead_letters where subscription_id = p_subscription and holds_key);
begin
  with wanted as (
    select key collate "C" as key, least(sum(share), p_run) as length from (
      select unnest(keys) as key, 1 as share
      union all select unnest(p_freed), (p_limit - 1) / greatest(cardinality(p_freed), 1) + 1) asked
    where key is not null group by 1
  ), run as materialized (
    select r.*, w.key, v_holds and exists (select from ${s}.dead_letters l
      where l.subscription_id = p_subscription and l.key = w.key and holds_key offset 0) as held
    from wanted w, lateral (
      select ctid as tid, seq, topic, max(seq) over so_far as place, count(*) over so_far as rank,
        ${messageSize} as size, dedupe_id is null and crashes < p_suspect_at as simple,
        bool_and(state <> 'timer' and topic = any (p_topics)) over so_far as open
      from ${s}.deliveries d
      where subscription_id = p_subscription and d.key = w.key and turn is not null
      window so_far as (order by turn, due_at, seq rows unbounded preceding)
      order by turn, due_at, seq limit w.length) r
  ), queue as (
    select *, row_number() over (order by place, rank) <= p_limit as fits from (
      select tid, seq, key, place, rank, size, simple from run where open and not held
      union all select tid, item.seq, null, item.seq, 1, ${messageSize},
        dedupe_id is null and crashes < p_suspect_at
      from unnest(tids, seqs, keys) item(tid, seq, key) join ${s}.deliveries d on ${isItem}
      where item.key is null) candidates
  )
  select array_agg(tid) filter (where fits), array_agg(seq) filter (where fits),
    array_agg(key) filter (where fits), min(seq) filter (where not fits and rank = 1),
    array(select key from run where rank = 1 and (held or not open)),
    bool_and(simple) filter (where fits), sum(size) filter (where fits),
    array(select distinct topic from run where rank = 1 and not open and topic <> all (p_topics))
  into tids, seqs, keys, skipped, blocked, plain, bytes, v_foreign from queue;
  -- These heads are for a release that handles other topics, and it may be asleep.
  if v_foreign <> '{}' then perform ${s}.wake(topic) from unnest(v_foreign) topic; end if;
end $$;
`;
}
