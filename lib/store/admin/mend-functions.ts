import { type Sql, sql } from '../../postgres/sql.js';
import { among, pinnedPlans } from '../schema/fragments.js';

const PURGE_STEP = 5000;

/** Each call is one bounded step under the subscription's lock, and gives how many it changed. */
export function mendFunctions(s: Sql): Sql {
  return sql`
-- Removes the listed dead letters, but none that died again after p_until. Redriven ones keep their
-- id, sequence value and turn, and with those their place in their key.
create function ${s}.take_dead(p_subscription integer, p_ids uuid[], p_until timestamptz,
  p_redrive boolean) returns integer language plpgsql ${pinnedPlans} as $$
declare
  v_count integer;
  v_keys text[];
  v_topics text[];
begin
  perform ${s}.lock_subscription(p_subscription);
  with taken as (
    delete from ${s}.dead_letters where ctid = any (array(
      select l.tid from unnest(p_ids) wanted(id), lateral (
        select ctid as tid, subscription_id, failed_at from ${s}.dead_letters d
        where d.id = wanted.id offset 0) l
      where l.subscription_id = p_subscription and l.failed_at <= p_until))
    returning *
  ), redriven as (
    insert into ${s}.deliveries (subscription_id, state, seq, id, created_at, due_at, turn, topic,
      key, correlation_id, headers, errors, payload)
    select subscription_id, 'ready', seq, id, created_at, due_at, turn, topic, key, correlation_id,
      headers, errors, payload
    from taken where p_redrive
  )
  select count(*), array_agg(key) filter (where key is not null), array_agg(distinct topic)
  into v_count, v_keys, v_topics from taken;
  perform ${s}.resume_work(p_subscription, v_keys, v_topics);
  return v_count;
end $$;

-- Makes the listed timers due. One that a publisher has locked by its dedupe_id is left alone.
create function ${s}.hasten(p_subscription integer, p_topic text, p_seqs bigint[])
returns integer language plpgsql ${pinnedPlans} as $$
declare
  v_count integer;
  v_keys text[];
  v_topics text[];
begin
  perform ${s}.lock_subscription(p_subscription);
  with hastened as (
    update ${s}.deliveries
    set wake_at = now(), due_at = case when turn is null then least(due_at, now()) else due_at end
    where ctid = any (array(
      select timer.tid from unnest(p_seqs) wanted(seq), lateral (
        select ctid as tid from ${s}.deliveries d where subscription_id = p_subscription
          and state = 'timer' and d.topic = p_topic and d.seq = wanted.seq
          and (wake_at > now()) is true
        for update skip locked) timer))
    returning key, topic
  )
  select count(*), array_agg(key) filter (where key is not null), array_agg(distinct topic)
  into v_count, v_keys, v_topics from hastened;
  perform ${s}.resume_work(p_subscription, v_keys, v_topics);
  return v_count;
end $$;

-- A key's next message may be on any of the subscription's topics, so all of them are woken.
create function ${s}.resume_work(p_subscription integer, p_keys text[], p_topics text[])
returns void language plpgsql as $$
begin
  if p_keys is not null then perform ${s}.unpark(p_subscription, p_keys); end if;
  perform ${s}.wake(topic) from ${s}.routes where subscription_id = p_subscription
    and (p_keys is not null or topic = any (p_topics));
end $$;

-- Removes a subscription, or with p_topic one of its routes. The routes and the name go last: what a
-- nameless subscription still has is taken for newly published, and would be kept.
create function ${s}.unsubscribe(p_subscription integer, p_topic text, p_discard boolean,
  out outcome text, out discarded integer) language plpgsql ${pinnedPlans} as $$
declare
  v_leased bigint[];
  v_keys text[];
begin
  -- In the order of a claim that adopts.
  perform ${s}.lock_subscription(p_subscription);
  perform ${s}.lock_subscription(0);
  discarded := 0;
  if not p_discard and (
    exists (select from ${s}.deliveries where subscription_id = p_subscription
      and (p_topic is null or topic = p_topic))
    or exists (select from ${s}.dead_letters where subscription_id = p_subscription
      and (p_topic is null or topic = p_topic)))
  then outcome := 'refused'; return; end if;

  -- A live lease may hold other topics' messages as well, so its worker finishes all of it.
  perform ${s}.end_lease(p_subscription, token, null, true) from ${s}.leases
  where subscription_id = p_subscription and p_topic is not null and expires_at < now();
  delete from ${s}.leases where subscription_id = p_subscription and p_topic is null;
  v_leased := array(select unnest(seqs) from ${s}.leases where subscription_id = p_subscription);

  with pending as (
    delete from ${s}.deliveries where p_discard and ctid = any (array(
      select d.tid from unnest(enum_range(null::${s}.delivery_state)) st(state),
        ${s}.backlog_topics(p_subscription, st.state) t(topic), lateral (
          select ctid as tid from ${s}.deliveries d where subscription_id = p_subscription
            and d.state = st.state and d.topic = t.topic and not ${among('seq', 'v_leased')}
          for update skip locked) d
      where p_topic is null or t.topic = p_topic limit ${PURGE_STEP}))
    returning key
  ), dead as (
    delete from ${s}.dead_letters where ctid = any (array(
      select ctid from ${s}.dead_letters where subscription_id = p_subscription
        and (p_topic is null or topic = p_topic) limit ${PURGE_STEP}))
    returning key
  )
  select count(*), array_agg(key) filter (where key is not null) into discarded, v_keys
  from (table pending union all table dead) gone;
  if p_topic is not null then perform ${s}.resume_work(p_subscription, v_keys, null); end if;
  if discarded >= ${PURGE_STEP} then outcome := 'more'; return; end if;

  outcome := 'done';
  delete from ${s}.routes where subscription_id = p_subscription
    and (p_topic is null or topic = p_topic);
  if p_topic is null then
    delete from ${s}.headless_keys where subscription_id = p_subscription;
    delete from ${s}.rate_grants where subscription_id = p_subscription;
    update ${s}.subscriptions set name = null, paused = false where id = p_subscription;
  end if;
end $$;
`;
}
