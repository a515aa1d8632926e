import { type Sql, sql } from '../../postgres/sql.js';
import { among, isItem, milliseconds, pinnedPlans } from './fragments.js';

/** The text of the error that `complete` raises; ORMs pass on a message, but not always a code. */
export const LEASE_LOST_MESSAGE = 'The lease on this outbox message is gone';

const ERRORS_KEPT = 20;

const errorsWithItem: Sql = sql`case when item.error is null then d.errors
  else case when jsonb_array_length(d.errors) >= ${ERRORS_KEPT} then d.errors - 1
    else coalesce(d.errors, '[]') end
  || (item.error || jsonb_build_object('attempt', d.attempts + 1, 'at', v_now)) end`;

export function settleFunctions(s: Sql): Sql {
  return sql`
-- A lease whose tuple ids hold until this transaction ends, or nulls. VACUUM FULL and its like move
-- every row, which shows as a new file.
create function ${s}.lease_of(p_subscription integer, p_token uuid) returns ${s}.leases
language plpgsql as $$
declare
  v_lease ${s}.leases;
begin
  lock table ${s}.deliveries in access share mode;
  select * into v_lease from ${s}.leases where subscription_id = p_subscription and token = p_token;
  if v_lease.filenode <> pg_relation_filenode('${s}.deliveries') then
    v_lease.filenode := pg_relation_filenode('${s}.deliveries');
    v_lease.tids := array(
      select coalesce(d.tid, '(0,1)') from unnest(v_lease.seqs) with ordinality item(seq, n)
      full join (select ctid as tid, seq from ${s}.deliveries
        where subscription_id = p_subscription and ${among('seq', 'v_lease.seqs')}) d using (seq)
      order by n);
  end if;
  return v_lease;
end $$;

-- Deletes first and checks after: once the row is locked, the lease cannot lose it.
create function ${s}.complete(p_subscription integer, p_token uuid, p_seq bigint) returns text
language plpgsql ${pinnedPlans} as $$
declare
  v_lease ${s}.leases := ${s}.lease_of(p_subscription, p_token);
begin
  delete from ${s}.deliveries d
  using (values (v_lease.tids[array_position(v_lease.seqs, p_seq)], p_seq)) item(tid, seq)
  where ${isItem};
  if not found or not exists (select from ${s}.leases
    where subscription_id = p_subscription and token = p_token and p_seq = any (seqs)) then
    raise object_not_in_prerequisite_state using message = ${LEASE_LOST_MESSAGE};
  end if;
  return null;
end $$;

-- Applies every outcome but plain success. Takes [{seq, spent, crashed, delayMs, error, reason}]: a
-- reason makes a dead letter, and anything else goes back. A row that an open complete(tx) has
-- locked is left "busy"; one that it has removed needs nothing.
create function ${s}.give_back(p_subscription integer, p_lease ${s}.leases, p_outcomes jsonb,
  p_hold boolean, out busy bigint[], out present bigint[], out dead jsonb) language plpgsql as $$
declare
  v_now timestamptz := clock_timestamp();
  v_deduped tid[];
begin
  with matched as materialized (
    select tid, o.* from unnest(p_lease.tids, p_lease.seqs) l(tid, seq)
    full join jsonb_to_recordset(p_outcomes) o(seq bigint, spent boolean, crashed boolean,
      "delayMs" float8, error jsonb, reason text) on o.seq = l.seq
  ), locked as materialized (
    select item.*, case when "delayMs" > 0 then v_now + ${milliseconds('"delayMs"')} end as wake_at
    from matched item, lateral (
      select from ${s}.deliveries d where ${isItem} for update skip locked) d
    where item.seq is not null
  ), removed as (
    delete from ${s}.deliveries d using locked item where d.ctid = item.tid and reason is not null
    returning d.*, reason, d.attempts + (spent is true)::int as spent, ${errorsWithItem} as history
  ), buried as (
    insert into ${s}.dead_letters (subscription_id, id, seq, turn, created_at, due_at, failed_at,
      attempts, holds_key, reason, topic, key, correlation_id, headers, errors, payload)
    select subscription_id, id, seq, turn, created_at, due_at, v_now, spent,
      p_hold and key is not null, reason, topic, key, correlation_id, headers, history, payload
    from removed
  ), returned as (
    update ${s}.deliveries d set
      state = case when item.wake_at is null then 'ready'::${s}.delivery_state else 'timer' end,
      wake_at = item.wake_at,
      attempts = d.attempts + (spent is true)::int,
      crashes = case when crashed then d.crashes + 1 when spent then 0 else d.crashes end,
      first_failed_at = coalesce(d.first_failed_at, case when spent then v_now end),
      dedupe_slot = case when d.dedupe_id is not null then d.seq end,
      errors = ${errorsWithItem}
    from locked item where d.ctid = item.tid and reason is null returning d.ctid as tid, d.dedupe_id
  )
  select array(select tid from returned where dedupe_id is not null),
    array(select seq from locked),
    array(select item.seq from matched item, lateral (
      select from ${s}.deliveries d where ${isItem} offset 0) d
      where item.seq not in (select seq from locked)),
    (select jsonb_agg(jsonb_build_object('seq', seq, 'id', id, 'topic', topic, 'key', key,
      'attempt', attempts + 1, 'reason', reason)) from removed)
  into v_deduped, present, busy, dead;
  perform ${s}.reopen_dedupe(tid) from unnest(v_deduped) tid;
end $$;

-- Applies outcomes under one token and takes them out of its lease. Null if the lease is gone.
create function ${s}.settle(p_subscription integer, p_token uuid, p_handled bigint[],
  p_outcomes jsonb, p_hold boolean) returns jsonb language plpgsql as $$
declare
  v_lease ${s}.leases := ${s}.lease_of(p_subscription, p_token);
  v_settled bigint[] := p_handled;
  v_freed text[] := v_lease.keys;
  v_busy bigint[];
  v_present bigint[];
  v_dead jsonb;
begin
  if v_lease.token is null then return null; end if;
  if p_handled <> '{}' then
    delete from ${s}.deliveries where ctid = any (v_lease.tids)
      and subscription_id + 0 = p_subscription and ${among('seq', 'p_handled')};
  end if;
  if p_outcomes <> '[]' then
    select * into v_busy, v_present, v_dead
    from ${s}.give_back(p_subscription, v_lease, p_outcomes, p_hold);
    v_settled := v_settled || array(select seq from jsonb_to_recordset(p_outcomes) o(seq bigint)
      where not ${among('seq', 'v_busy')});
  end if;

  if v_settled = v_lease.seqs then
    v_lease.seqs := null;
  else
    select array_agg(tid) filter (where not settled), array_agg(seq) filter (where not settled),
      array_agg(key) filter (where not settled and v_freed is not null),
      array_agg(key) filter (where settled and key is not null)
    into v_lease.tids, v_lease.seqs, v_lease.keys, v_freed
    from (select *, ${among('seq', 'v_settled')} as settled from (
      select unnest(v_lease.tids), unnest(v_lease.seqs), unnest(v_lease.keys)) l(tid, seq, key)
      offset 0) item;
  end if;

  if v_lease.seqs is null then
    delete from ${s}.leases where subscription_id = p_subscription and token = p_token;
  else
    update ${s}.leases
    set tids = v_lease.tids, seqs = v_lease.seqs, keys = v_lease.keys, filenode = v_lease.filenode
    where subscription_id = p_subscription and token = p_token;
  end if;
  if v_freed is not null then perform ${s}.unpark(p_subscription, v_freed); end if;
  return jsonb_build_object('busy', v_busy, 'present', v_present, 'dead', v_dead);
end $$;

-- Gives back all that a lease holds: as a crash, or with no p_max_deliveries at no cost. Only a
-- message that ran by itself can be blamed enough to end as a dead letter. Gives the dead letters.
create function ${s}.end_lease(p_subscription integer, p_token uuid, p_max_deliveries integer,
  p_hold boolean) returns jsonb language plpgsql as $$
declare
  v_lease ${s}.leases := ${s}.lease_of(p_subscription, p_token);
  v_outcome jsonb := '{}';
begin
  if v_lease.token is null then return null; end if;
  if p_max_deliveries is not null then
    v_outcome := '{"crashed": true}';
    if (v_lease.alone or 1 = (select sum(cardinality(seqs)) from ${s}.leases
        where subscription_id = p_subscription))
      and exists (select from ${s}.deliveries d, (values (v_lease.tids[1], v_lease.seqs[1])) item(tid, seq)
        where ${isItem} and crashes + 1 >= p_max_deliveries) then
      v_outcome := jsonb_build_object('reason', 'crashed', 'error', jsonb_build_object(
        'name', 'Crash', 'message', format(
          'Its process died or lost the lease on %s or more deliveries', p_max_deliveries)));
    end if;
  end if;
  return ${s}.settle(p_subscription, p_token, '{}', (
    select jsonb_agg(v_outcome || jsonb_build_object('seq', seq)) from unnest(v_lease.seqs) seq),
    p_hold) -> 'dead';
end $$;
`;
}
