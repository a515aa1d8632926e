import { type Sql, sql } from '../../postgres/sql.js';
import { among, isItem, milliseconds, millisecondsUntil } from './fragments.js';

const TIMER_STEP = 5000;

/** Callers hold the subscription's lock. The fields of the request are `ClaimRequest`'s. */
export function claimFunctions(s: Sql): Sql {
  return sql`
-- Makes a step's worth of due timers ready. A delayed message enters its key's order behind the
-- messages that were due before it, however late this runs; a retry already has its turn.
create function ${s}.promote_timers(p_subscription integer, p_now timestamptz,
  out promoted integer, out oldest bigint) language plpgsql as $$
begin
  with due as (
    update ${s}.deliveries d set state = 'ready', wake_at = null,
      turn = case when key is not null then coalesce(turn, (
        select e.turn from ${s}.deliveries e where e.subscription_id = p_subscription
          and e.key = d.key and e.turn is not null and e.due_at <= d.due_at
        order by e.turn desc limit 1), 0) end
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
        octet_length(payload) as size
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

create function ${s}.claim(p_subscription integer, p_lease_ms float8, p jsonb) returns jsonb
language plpgsql as $$
declare
  v_now timestamptz := clock_timestamp();
  v_topics text[] := array(select jsonb_array_elements_text(p -> 'topics'));
  v_limit integer := p ->> 'limit';
  v_suspect_at integer := p ->> 'suspectAt';
  v_window interval := ${milliseconds("(p -> 'rateLimit' ->> 'per')::float8")};
  v_after bigint := p ->> 'after';
  v_position bigint;
  v_scan_start timestamptz;
  v_scan_ms float8;
  v_leased bigint[];
  v_running text[];
  v_blocked text[] := '{}';
  v_freed text[];
  v_tids tid[];
  v_seqs bigint[];
  v_keys text[];
  v_keyed boolean;
  v_plain boolean;
  v_more boolean;
  v_suspect boolean := false;
  v_wake_ms float8;
  v_step record;
begin
  if (select paused or name is null from ${s}.subscriptions where id = p_subscription) is not false
  then return '{"halted": true}'; end if;

  -- Older messages may still be waiting or on a timer, so nothing is claimed until those are in.
  if ${s}.adopt(v_topics) then return '{"more": true, "position": 0}'; end if;
  v_step := ${s}.promote_timers(p_subscription, v_now);
  v_after := least(v_after, v_step.oldest - 1);
  if v_step.promoted = ${TIMER_STEP} then
    return jsonb_build_object('more', true, 'position', v_after);
  end if;

  with noted as (delete from ${s}.headless_keys where subscription_id = p_subscription returning key)
  select array_agg(key) into v_freed from noted;
  if v_freed is not null then
    if ${s}.unpark(p_subscription, v_freed) then v_after := 0; end if;
  end if;

  if v_window is not null then
    delete from ${s}.rate_grants
    where subscription_id = p_subscription and granted_at <= v_now - v_window;
    select least(v_limit, (p -> 'rateLimit' ->> 'max')::integer - coalesce(sum(messages), 0)),
      ${millisecondsUntil('min(granted_at) + v_window')}
    into v_limit, v_wake_ms from ${s}.rate_grants where subscription_id = p_subscription;
    if v_limit <= 0 then
      return jsonb_build_object('halted', true, 'wakeInMs', v_wake_ms, 'position', v_after);
    end if;
    v_wake_ms := null;
  end if;

  with held as materialized (select seqs, keys from ${s}.leases where subscription_id = p_subscription)
  select array(select unnest(seqs) from held),
    array(select distinct key from held, unnest(keys) key where key is not null)
  into v_leased, v_running;
  if p ? 'freedKeys' then
    v_freed := array(select key from jsonb_array_elements_text(p -> 'freedKeys') key
      where not ${among('key', 'v_running')});
  else
    v_freed := '{}';
  end if;

  v_position := v_after;
  v_scan_start := clock_timestamp();
  -- A further pass is for when all of the candidates had blocked keys, which it then steps over.
  for pass in 1..8 loop
    with candidate as (
      select c.* from unnest(v_topics) t(topic), lateral (
        select ctid as tid, seq, key, octet_length(payload) as size,
          dedupe_id is null and crashes < v_suspect_at as plain
        from ${s}.deliveries d
        where subscription_id = p_subscription and state = 'ready' and d.topic = t.topic
          and seq > v_position and not ${among('seq', 'v_leased')}
          and (key is null or not ${among('key', 'v_running || v_blocked')})
        order by seq limit v_limit) c
      order by seq limit v_limit
    )
    select array_agg(tid), array_agg(seq), array_agg(key), count(key) > 0, count(*) = v_limit,
      bool_and(plain) and sum(size) <= (p ->> 'maxBytes')::integer,
      case when count(*) = v_limit or v_running || v_blocked = '{}' then greatest(max(seq), v_position)
        else greatest(v_position, (select max(last.seq) from unnest(v_topics) t(topic), lateral (
          select seq from ${s}.deliveries d where subscription_id = p_subscription
            and state = 'ready' and d.topic = t.topic order by seq desc limit 1) last)) end
    into v_tids, v_seqs, v_keys, v_keyed, v_more, v_plain, v_position from candidate;
    v_scan_ms := -${millisecondsUntil('v_scan_start')};
    exit when not v_keyed and v_freed = '{}';

    v_step := ${s}.order_by_key(p_subscription, v_topics, v_freed, v_limit, (p ->> 'run')::integer,
      v_suspect_at, v_tids, v_seqs, v_keys);
    v_tids := v_step.tids;
    v_seqs := v_step.seqs;
    v_keys := v_step.keys;
    v_blocked := v_blocked || v_step.blocked;
    v_position := least(v_position, v_step.skipped - 1);
    v_more := v_more or v_step.skipped is not null;
    v_keyed := true;
    v_plain := v_step.plain and v_step.bytes <= (p ->> 'maxBytes')::integer;
    v_freed := '{}';
    exit when v_seqs is not null or not v_more;
  end loop;

  if (p ->> 'tidy')::boolean and v_running || v_blocked <> '{}' then
    v_scan_start := clock_timestamp();
    if v_blocked <> '{}' then
      perform ${s}.park(p_subscription, v_topics, v_blocked, v_leased, v_after, v_position, 0);
    end if;
    -- A running key's followers are about to be wanted, so a few are cheaper left where they are.
    if v_running <> '{}' then
      perform ${s}.park(p_subscription, v_topics, v_running, v_leased, v_after, v_position, 256);
    end if;
    v_scan_ms := v_scan_ms - ${millisecondsUntil('v_scan_start')};
  end if;

  if not v_plain then
    v_step := ${s}.screen(p_subscription, (p ->> 'maxBytes')::integer, v_suspect_at,
      (p ->> 'alone')::boolean, v_tids, v_seqs, v_keys);
    v_tids := v_step.tids;
    v_seqs := v_step.seqs;
    v_keys := v_step.keys;
    v_position := least(v_position, v_step.skipped - 1);
    v_more := v_more or v_step.skipped is not null;
    v_suspect := v_step.suspect;
    if v_step.contended then v_wake_ms := 50; end if;
  end if;

  if v_seqs is not null then
    insert into ${s}.leases (subscription_id, token, expires_at, alone, filenode, seqs, tids, keys)
    values (p_subscription, (p ->> 'token')::uuid, clock_timestamp() + ${milliseconds('p_lease_ms')},
      v_suspect and (p ->> 'alone')::boolean, pg_relation_filenode('${s}.deliveries'),
      v_seqs, v_tids, case when v_keyed then v_keys end);
    if v_window is not null then
      insert into ${s}.rate_grants (subscription_id, granted_at, token, messages)
      values (p_subscription, clock_timestamp(), (p ->> 'token')::uuid, cardinality(v_seqs));
    end if;
  end if;

  return jsonb_build_object('position', v_position, 'more', v_more, 'suspect', v_suspect,
    'keyed', v_keyed and v_seqs is not null, 'scanMs', v_scan_ms,
    'wakeInMs', case when not v_more then least(v_wake_ms, ${s}.next_wake(p_subscription, v_now)) end);
end $$;
`;
}
