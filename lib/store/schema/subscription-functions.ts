import { type Sql, sql } from '../../postgres/sql.js';
import { insertMoved } from './delivery-inserts.js';
import { inAnyState, messageSize, millisecondsUntil, pinnedPlans } from './fragments.js';

export function subscriptionFunctions(s: Sql, schemaName: string): Sql {
  return sql`
-- Whatever moves a subscription's deliveries between states holds this lock, and reads them only
-- after taking it. Publishers never take it. Subscription 0's lock guards routes and adoption.
create function ${s}.lock_subscription(p_subscription integer) returns void language sql
  as $$ select pg_advisory_xact_lock(hashtext(${schemaName}), p_subscription) $$;

-- Takes [{name, topics}] and gives each name's id. It never removes a route: an older release may
-- still be handling it.
create function ${s}.register(p_subscriptions jsonb) returns jsonb language plpgsql as $$
begin
  perform ${s}.lock_subscription(0);
  insert into ${s}.subscriptions (name)
  select w.name from jsonb_to_recordset(p_subscriptions) w(name text) on conflict (name) do nothing;
  insert into ${s}.routes (topic, subscription_id)
  select unnest(w.topics), u.id
  from jsonb_to_recordset(p_subscriptions) w(name text, topics text[])
  join ${s}.subscriptions u using (name)
  on conflict (topic, subscription_id) do update set last_seen_at = now();
  return (select jsonb_object_agg(name, u.id)
    from jsonb_to_recordset(p_subscriptions) w(name text) join ${s}.subscriptions u using (name));
end $$;

create function ${s}.has_deliveries(p_subscription integer, p_topics text[]) returns boolean
language plpgsql ${pinnedPlans} as $$
begin
  return exists (select from ${s}.deliveries where subscription_id = p_subscription
    and ${inAnyState} and topic = any (p_topics));
end $$;

-- Hands one step's worth of waiting messages to their topics' subscriptions; true if more may wait.
create function ${s}.adopt(p_topics text[]) returns boolean language plpgsql ${pinnedPlans} as $$
declare
  c_step constant integer := 5000;
  v_moved integer;
  v_deduped tid[];
begin
  if not ${s}.has_deliveries(0, p_topics) then return false; end if;
  perform ${s}.lock_subscription(0);
  with step as (
    select tid, sum(size) over (rows unbounded preceding) - size as bytes_before from (
      select ctid as tid, ${messageSize} as size from ${s}.deliveries
      where subscription_id = 0 and state = any ('{ready,timer}')
        and topic = any (array(select topic from ${s}.routes where topic = any (p_topics)))
      limit c_step for update skip locked) waiting
  ), moved as (
    delete from ${s}.deliveries
    where ctid = any (array(select tid from step where bytes_before < 32 * 1024 * 1024)) returning *
  ), adopted as (
    ${insertMoved(s, sql`r.subscription_id`, sql`moved join ${s}.routes r using (topic)`)}
    returning ctid as tid, dedupe_id
  )
  select count(*), array_agg(tid) filter (where dedupe_id is not null) into v_moved, v_deduped
  from adopted;
  perform ${s}.reopen_dedupe(tid) from unnest(v_deduped) tid;
  if v_moved > 0 then perform ${s}.wake(topic) from unnest(p_topics) topic; end if;
  return v_moved > 0;
end $$;

-- What, besides ready deliveries, a subscription has for a claim to see to. Inlined where it is used.
create function ${s}.agenda(p_subscription integer, p_topics text[]) returns table (halted boolean,
  waiting boolean, headless boolean, timer_at timestamptz, expiry_at timestamptz)
language sql stable as $$
  select paused or name is null,
    exists (select from ${s}.deliveries
      where subscription_id = 0 and ${inAnyState} and topic = any (p_topics)),
    exists (select from ${s}.headless_keys where subscription_id = p_subscription),
    (select wake_at from ${s}.deliveries
      where subscription_id = p_subscription and wake_at is not null order by wake_at limit 1),
    (select min(expires_at) from ${s}.leases where subscription_id = p_subscription)
  from ${s}.subscriptions where id = p_subscription
$$;

-- One statement for all of a process's subscribers. Takes [{id, topics}].
create function ${s}.poll(p_subscribers jsonb)
returns table (id integer, known boolean, "wakeInMs" float8) language plpgsql ${pinnedPlans} as $$
begin
  return query select w.id, a.halted is not null, case
    when a.halted then null
    when a.waiting or a.headless or exists (select from ${s}.deliveries d
      where d.subscription_id = w.id and state = 'ready' and topic = any (w.topics)) then 0
    else ${millisecondsUntil('least(a.timer_at, a.expiry_at)')} end
  from jsonb_to_recordset(p_subscribers) w(id integer, topics text[])
  left join lateral (select * from ${s}.agenda(w.id, w.topics) offset 0) a on true;
end $$;

-- Marks [{id, topics}] as live, and clears up after publishers that raced an unsubscribe: their
-- messages fare as if published just after it.
create function ${s}.keep_house(p_subscribers jsonb) returns void language plpgsql as $$
begin
  update ${s}.routes set last_seen_at = now() where ctid = any (array(
    select r.ctid from jsonb_to_recordset(p_subscribers) w(id integer, topics text[])
    join ${s}.routes r on r.subscription_id = w.id and r.topic = any (w.topics)
    for no key update of r skip locked));
  perform ${s}.clear_strays(id) from ${s}.subscriptions where name is null;
end $$;

create function ${s}.clear_strays(p_subscription integer) returns void language plpgsql ${pinnedPlans}
as $$
begin
  with stray as (
    delete from ${s}.deliveries where ctid = any (array(select ctid from ${s}.deliveries
      where subscription_id = p_subscription limit 1000 for update skip locked)) returning *
  )
  ${insertMoved(s, sql`0`, sql`stray`)}
  where not exists (select from ${s}.routes r where r.topic = stray.topic)
  on conflict do nothing;
end $$;

-- Backlogs that no process has handled for a minute.
create view ${s}.abandoned_routes as
select u.name as subscription, r.topic, r.last_seen_at
from ${s}.routes r join ${s}.subscriptions u on u.id = r.subscription_id
where r.last_seen_at < now() - interval '1 minute' and ${s}.has_deliveries(u.id, array[r.topic]);
`;
}
