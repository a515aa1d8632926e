import { type Sql, sql } from '../../postgres/sql.js';
import { isItem, messageSize } from './fragments.js';

export const TIMER_STEP = 5000;

/** The steps that only some claims need. Callers hold the subscription's lock. */
export function candidateFunctions(s: Sql): Sql {
  return sql`
-- Makes a step's worth of due timers ready. A delayed message enters its key's order behind the
-- messages that were due before it, however late this runs; a retry already has its turn.
create function ${s}.promote_timers(p_subscription integer, p_now timestamptz,
  out promoted integer, out oldest bigint) language plpgsql as $$
begin
  with due as (
    update ${s}.deliveries d set state = 'ready', wake_at = null,
      turn = case when key is not null then coalesce(turn, greatest(0,
        (select e.turn from ${s}.deliveries e where e.subscription_id = p_subscription
          and e.key = d.key and e.turn is not null and e.due_at <= d.due_at
          order by e.turn desc limit 1),
        (select max(l.turn) from ${s}.dead_letters l where l.subscription_id = p_subscription
          and l.key = d.key and l.holds_key and l.due_at <= d.due_at))) end
    where ctid = any (array(select ctid from ${s}.deliveries
      where subscription_id = p_subscription and wake_at <= p_now
      order by wake_at limit ${TIMER_STEP} for update skip locked))
    returning seq
  )
  select count(*), min(seq) into promoted, oldest from due;
end $$;

-- Cuts candidates short at the byte limit or at a suspect of crashes, then leaves out those that a
-- publisher has locked by dedupe_id, with the rest of their keys. The others stop matching.
create function ${s}.screen(p_subscription integer, p_max_bytes integer, p_suspect_at integer,
  p_alone boolean, inout tids tid[], inout seqs bigint[], inout keys text[],
  out skipped bigint, out suspect boolean, out contended boolean) language plpgsql as $$
begin
  with candidate as (
    select item.*, d.deduped, d.suspected,
      (n = 1 or sum(size) over so_far <= p_max_bytes)
        and (p_alone or not bool_or(d.suspected) over so_far) as fits
    from unnest(tids, seqs, keys) with ordinality item(tid, seq, key, n)
    left join lateral (
      select dedupe_id is not null as deduped, crashes >= p_suspect_at as suspected,
        ${messageSize} as size
      from ${s}.deliveries d where ${isItem} offset 0) d on true
    window so_far as (order by n)
  ), tried as materialized (
    select *, case when deduped is null then false when not deduped then true
      else exists (select from ${s}.deliveries d where ${isItem} for update skip locked) end as free
    from candidate item where fits is not false
  ), taken as materialized (
    select * from (select *, bool_and(free) over (partition by key order by n) as in_order
      from tried) t where free and (key is null or in_order)
  ), closed as (
    update ${s}.deliveries d set dedupe_slot = null from taken item
    where deduped and d.ctid = item.tid returning d.ctid as tid, d.seq
  )
  select array_agg(coalesce(closed.tid, taken.tid) order by n), array_agg(seq order by n),
    array_agg(key order by n), (select min(seq) from candidate where not fits),
    exists (select from candidate where suspected), exists (select from tried where not free)
  into tids, seqs, keys, skipped, suspect, contended from taken full join closed using (seq);
end $$;

-- How many messages a rate limit allows now, and when its window next moves.
create function ${s}.rate_allowance(p_subscription integer, p_max integer, p_window interval,
  out allowed integer, out moves_at timestamptz) language plpgsql as $$
declare
  v_since timestamptz := clock_timestamp() - p_window;
begin
  delete from ${s}.rate_grants where subscription_id = p_subscription and granted_at <= v_since;
  select p_max - coalesce(sum(messages), 0), min(granted_at) + p_window into allowed, moves_at
  from ${s}.rate_grants where subscription_id = p_subscription;
end $$;
`;
}
