import { Sql, sql } from '../../postgres/sql.js';
import { TIMER_STEP } from './candidate-functions.js';
import { among, inAnyState, messageSize, milliseconds, millisecondsUntil } from './fragments.js';
import { claimPart } from './read-functions.js';

/** A claim up to this size comes with the reply, which then still fits in a socket's buffer. */
const INLINE_MESSAGES = 32;
const INLINE_BYTES = 12_000;

/** Callers hold the subscription's lock. The request and reply are `ClaimRequest` and `ClaimReply`. */
export function claimFunctions(s: Sql): Sql {
  return sql`
-- Sees to what must come before a claim: expired leases, adoption, due timers and headless keys.
-- "behind" means that older messages are still to come in, so nothing may be claimed yet.
create function ${s}.catch_up(p_subscription integer, p_topics text[], p_max_deliveries integer,
  p_hold boolean, inout after bigint, out behind boolean, out crashed jsonb, out withheld text[])
language plpgsql as $$
declare
  v_now timestamptz := clock_timestamp();
  v_token uuid;
  v_step record;
  v_keys text[];
begin
  crashed := '[]';
  for v_token in select token from ${s}.leases where subscription_id = p_subscription
    and expires_at < clock_timestamp() and p_max_deliveries is not null
  loop
    crashed := crashed || coalesce(
      nullif(${s}.end_lease(p_subscription, v_token, p_max_deliveries, p_hold), 'null'), '[]');
    after := 0;
  end loop;

  behind := ${s}.adopt(p_topics);
  if behind then after := 0; return; end if;
  v_step := ${s}.promote_timers(p_subscription, v_now);
  after := least(after, v_step.oldest - 1);
  behind := v_step.promoted = ${TIMER_STEP};
  if behind then return; end if;

  -- What is due and has not come in is locked by a publisher. The rest of its key must not overtake it.
  withheld := array(
    select key from ${s}.deliveries where subscription_id = 0 and ${inAnyState}
      and topic = any (p_topics) and key is not null and due_at <= v_now
    union select key from ${s}.deliveries
    where subscription_id = p_subscription and wake_at <= v_now and key is not null);

  with noted as (delete from ${s}.headless_keys where subscription_id = p_subscription returning key)
  select array_agg(key) into v_keys from noted;
  if v_keys is not null then
    if ${s}.unpark(p_subscription, v_keys) then after := 0; end if;
  end if;
end $$;

create type ${s}.claim_request as (token uuid, topics text[], after bigint, tidy boolean,
  "freedKeys" text[], "limit" integer, run integer, "maxBytes" integer, "suspectAt" integer,
  alone boolean, "maxDeliveries" integer, "rateLimit" jsonb, "awaitCommit" boolean);

create function ${s}.claim(p_subscription integer, p_lease_ms float8, p_hold boolean,
  p ${s}.claim_request) returns jsonb language plpgsql as $$
declare
  v_now timestamptz := clock_timestamp();
  v_agenda record;
  v_step record;
  v_crashed jsonb;
  v_leased bigint[];
  v_running text[];
  v_blocked text[];
  v_skip text[];
  v_freed text[];
  v_position bigint;
  v_scan_start timestamptz;
  v_scan_ms float8;
  v_tids tid[];
  v_seqs bigint[];
  v_keys text[];
  v_key_count integer;
  v_bytes bigint;
  v_in_turn boolean;
  v_keyed boolean;
  v_plain boolean;
  v_more boolean;
  v_suspect boolean;
  v_revisit boolean;
  v_part jsonb;
begin
  select * into v_agenda from ${s}.agenda(p_subscription, p.topics);
  if v_agenda.halted is not false then return '{"halted": true}'; end if;
  if v_agenda.waiting or v_agenda.headless or least(v_agenda.timer_at, v_agenda.expiry_at) <= v_now then
    v_step := ${s}.catch_up(p_subscription, p.topics, p."maxDeliveries", p_hold, p.after);
    p.after := v_step.after;
    v_crashed := v_step.crashed;
    if v_step.behind then
      return jsonb_build_object('more', true, 'position', p.after, 'crashed', v_crashed);
    end if;
    v_skip := v_step.withheld;
    select * into v_agenda from ${s}.agenda(p_subscription, p.topics);
    v_revisit := v_agenda.waiting or v_agenda.headless
      or least(v_agenda.timer_at, v_agenda.expiry_at) <= v_now;
  end if;

  if p."rateLimit" is not null then
    v_step := ${s}.rate_allowance(p_subscription, (p."rateLimit" ->> 'max')::integer,
      ${milliseconds(`(p."rateLimit" ->> 'per')::float8`)});
    p.limit := least(p.limit, v_step.allowed);
    if p.limit <= 0 then
      return jsonb_build_object('halted', true, 'position', p.after, 'crashed', v_crashed,
        'wakeInMs', ${millisecondsUntil('v_step.moves_at')});
    end if;
  end if;

  if v_agenda.expiry_at is not null then
    with held as materialized (select seqs, keys from ${s}.leases where subscription_id = p_subscription)
    -- The scan passes over a keyed delivery for its key, so only parking needs those listed.
    select array(select seq from (select unnest(seqs) from held
        where p.tidy or keys is null or array_position(keys, null) > 0) l(seq) where seq > p.after),
      array(select unnest(array_remove(keys, null)) from held)
    into v_leased, v_running;
    v_skip := v_skip || v_running;
  end if;
  if p."freedKeys" is not null then
    v_freed := nullif(array(select key from unnest(p."freedKeys") key
      where not ${among('key', 'v_skip')}), '{}');
  end if;

  v_position := p.after;
  v_scan_start := clock_timestamp();
  -- A further pass is for when all of the candidates had blocked keys, which it then steps over.
  for pass in 1..8 loop
    if cardinality(p.topics) = 1 then
      ${gather(readyIn(s, 'p.topics[1]'))};
    else
      ${gather(sql`select c.* from unnest(p.topics) t(topic), lateral (${readyIn(s, 't.topic')}) c
        order by seq limit p.limit`)};
    end if;
    if not v_more and v_skip <> '{}' then
      select greatest(v_position, max(last.seq)) into v_position from unnest(p.topics) t(topic),
        lateral (select seq from ${s}.deliveries d where subscription_id = p_subscription
          and state = 'ready' and d.topic = t.topic order by seq desc limit 1) last;
    end if;
    v_scan_ms := -${millisecondsUntil('v_scan_start')};
    exit when not v_keyed and v_freed is null;

    if v_in_turn and p.after = 0 and pass = 1 then
      v_key_count := ${s}.keys_in_order(p_subscription, p.topics, v_keys, p.run);
      exit when v_key_count is not null;
    end if;
    v_step := ${s}.order_by_key(p_subscription, p.topics, v_freed, p.limit, p.run, p."suspectAt",
      v_tids, v_seqs, v_keys);
    v_tids := v_step.tids;
    v_seqs := v_step.seqs;
    v_keys := v_step.keys;
    v_plain := v_step.plain;
    v_bytes := v_step.bytes;
    v_blocked := v_blocked || v_step.blocked;
    v_skip := v_skip || v_step.blocked;
    v_position := least(v_position, v_step.skipped - 1);
    v_more := v_more or v_step.skipped is not null;
    v_keyed := true;
    v_freed := null;
    exit when v_seqs is not null or not v_more;
  end loop;

  if p.tidy and v_skip <> '{}' then
    v_scan_start := clock_timestamp();
    if v_blocked <> '{}' then
      v_revisit := ${s}.park(p_subscription, p.topics, v_blocked, v_leased, p.after, v_position, 0)
        or v_revisit;
    end if;
    -- A running key's followers are about to be wanted, so a few are cheaper left where they are.
    if v_running <> '{}' then
      perform ${s}.park(p_subscription, p.topics, v_running, v_leased, p.after, v_position, 256);
    end if;
    v_scan_ms := v_scan_ms - ${millisecondsUntil('v_scan_start')};
  end if;

  if not v_plain or v_bytes > p."maxBytes" then
    v_step := ${s}.screen(p_subscription, p."maxBytes", p."suspectAt", p.alone, v_tids, v_seqs, v_keys);
    v_tids := v_step.tids;
    v_seqs := v_step.seqs;
    v_keys := v_step.keys;
    v_bytes := least(v_bytes, p."maxBytes");
    v_position := least(v_position, v_step.skipped - 1);
    v_more := v_more or v_step.skipped is not null;
    v_suspect := v_step.suspect;
    v_revisit := v_revisit or v_step.contended;
  end if;

  if v_seqs is not null then
    insert into ${s}.leases (subscription_id, token, expires_at, alone, filenode, seqs, tids, keys)
    values (p_subscription, p.token, clock_timestamp() + ${milliseconds('p_lease_ms')},
      (v_suspect and p.alone) is true, pg_relation_filenode('${s}.deliveries'),
      v_seqs, v_tids, case when v_keyed then v_keys end);
    if p."rateLimit" is not null then
      insert into ${s}.rate_grants (subscription_id, granted_at, token, messages)
      values (p_subscription, clock_timestamp(), p.token, cardinality(v_seqs));
    end if;
    if cardinality(v_seqs) <= ${INLINE_MESSAGES} and v_bytes <= ${INLINE_BYTES} then
      select to_jsonb(part) into v_part from (${claimPart(s, (column) => `v_${column}`)}) part;
    end if;
  end if;

  return jsonb_build_object('count', cardinality(v_seqs), 'bytes', v_bytes, 'position', v_position,
    'more', v_more, 'suspect', v_suspect, 'part', v_part,
    'mustLast', v_seqs is not null and (v_keyed or v_part is null),
    'keysInOrder', v_key_count, 'crashed', v_crashed, 'scanMs', v_scan_ms, 'revisit', v_revisit,
    'wakeInMs', case when least(v_agenda.timer_at, v_agenda.expiry_at) > v_now
      then ${millisecondsUntil('least(v_agenda.timer_at, v_agenda.expiry_at)')} end);
end $$;
`;
}

/** A topic's oldest deliveries beyond the position that are neither leased nor of a key to skip. */
function readyIn(s: Sql, topic: string): Sql {
  return sql`
        select ctid as tid, seq, key, turn, ${messageSize} as size,
          dedupe_id is null and crashes < p."suspectAt" as plain
        from ${s}.deliveries d
        where subscription_id = p_subscription and state = 'ready' and d.topic = ${new Sql(topic)}
          and seq > v_position and (key is null or not ${among('key', 'v_skip')})
          and not ${among('seq', 'v_leased')}
        order by seq limit p.limit`;
}

/** Reads candidates into the claim's variables. */
function gather(candidates: Sql): Sql {
  return sql`select array_agg(tid), array_agg(seq), array_agg(key), bool_and(turn = seq),
        count(key) > 0, count(*) = p.limit, bool_and(plain), sum(size),
        coalesce(max(seq), v_position)
      into v_tids, v_seqs, v_keys, v_in_turn, v_keyed, v_more, v_plain, v_bytes, v_position
      from (${candidates}) candidate`;
}
