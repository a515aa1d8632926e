import { join, Sql, sql } from '../../postgres/sql.js';
import {
  allColumns,
  type Fields,
  insertDeliveries,
  insertPlain,
  insertPlainBatch,
  lines,
  nextSeq,
} from './delivery-inserts.js';
import { among, milliseconds, pinnedPlans } from './fragments.js';

const parameter: Fields = (field) => `p_${field}`;

function dueTime(m: string): Sql {
  return sql`coalesce(${new Sql(m)}at, v_now + ${milliseconds(`${m}delay_ms`)}, v_now)`;
}

/** The public `publish`, once for each type that a caller may have its JSON in. */
function publishOverload(s: Sql, payloadType: string): Sql {
  return sql`
create function ${s}.publish(topic text, payload ${new Sql(payloadType)}, key text default null,
  headers jsonb default null, correlation_id text default null, delay interval default null,
  at timestamptz default null, dedupe_id text default null, on_duplicate text default 'keep')
returns uuid language sql as $$
  select ${s}.check_message($1, $2::json::text, $3, $4, $5, $6, $7, $8, $9);
  select ${s}.enqueue(gen_random_uuid(), $1, $2::text, $3, $4::text, $5,
    1000 * date_part('epoch', $6), $7, $8, $9 = 'replace');
$$;`;
}

export function publishFunctions(s: Sql): Sql {
  const columns = allColumns(s, parameter, 'v_now');
  const replaced = Object.keys(columns)
    .map((column) => `${column} = excluded.${column}`)
    .join(', ');
  return sql`
-- These two keep a plan for a client that cannot prepare the same statement.
create function ${s}.enqueue_plain(p_id uuid, p_topic text, p_payload text, p_key text,
  p_headers text, p_correlation_id text) returns text language plpgsql as $$
begin
  ${insertPlain(s, parameter)};
  return null;
end $$;

create function ${s}.enqueue_plain_batch(p_id text, p_topic text, p_payload text, p_key text[],
  p_headers text[], p_correlation_id text[]) returns text language plpgsql
set plan_cache_mode = force_generic_plan as $$
begin
  ${insertPlainBatch(s, parameter)};
  return null;
end $$;

create function ${s}.enqueue(p_id uuid, p_topic text, p_payload text, p_key text, p_headers text,
  p_correlation_id text, p_delay_ms float8, p_at timestamptz, p_dedupe_id text, p_replace boolean)
returns uuid language plpgsql as $$
declare
  v_now timestamptz := clock_timestamp();
  p_due timestamptz := ${dueTime('p_')};
  p_seq bigint := ${nextSeq(s)};
begin
  if p_dedupe_id is null then
    ${insertDeliveries(s, columns)};
  else
    -- The match is locked even when it is kept, so no claim takes it before this transaction ends.
    ${insertDeliveries(s, columns)} order by 1
    on conflict (topic, dedupe_id, subscription_id, dedupe_slot) where dedupe_id is not null
    do update set ${new Sql(replaced)},
      attempts = 0, crashes = 0, errors = null, first_failed_at = null
    where p_replace;
  end if;
  return case when found then p_id end;
end $$;

-- Takes an array for each field, or null if no message has it. Payloads come one to a line.
-- p_announce lists a message of each topic. Gives the ids that were not written.
create function ${s}.enqueue_many(p_ids uuid[], p_topics text[], p_payloads text, p_keys text[],
  p_headers text[], p_correlation_ids text[], p_delays_ms float8[], p_ats timestamptz[],
  p_dedupe_ids text[], p_replace boolean[], p_announce uuid[]) returns text language plpgsql
set plan_cache_mode = force_generic_plan as $$
declare
  v_now timestamptz := clock_timestamp();
begin
  if p_dedupe_ids is not null then
    return (select string_agg(id::text, ',') from (${messageRows}) m where ${s}.enqueue(
      id, topic, payload, key, headers, correlation_id, delay_ms, at, dedupe_id, replace) is null);
  end if;
  ${insertDeliveries(
    s,
    {
      ...allColumns(s, (field) => `m.${field}`, 'v_now'),
      announce: among('m.id', 'p_announce').text,
    },
    sql`select *, ${nextSeq(s)} as seq, ${dueTime('')} as due from (${messageRows}) m`,
  )};
  return null;
end $$;

create function ${s}.check_message(p_topic text, p_payload text, p_key text, p_headers jsonb,
  p_correlation_id text, p_delay interval, p_at timestamptz, p_dedupe_id text, p_on_duplicate text)
returns void language plpgsql as $$
declare
  v_fault text := case
    when p_topic is null or octet_length(p_topic) not between 1 and 255
      then 'topic must have 1 to 255 bytes'
    when p_payload is null then 'payload must not be SQL null; JSON null is ''null'''
    when octet_length(p_payload) > 128 * 1024 * 1024 then 'payload must have at most 128 MiB'
    when octet_length(p_key) not between 1 and 1024 then 'key must have 1 to 1024 bytes'
    when octet_length(p_dedupe_id) not between 1 and 1024 then 'dedupe_id must have 1 to 1024 bytes'
    when octet_length(p_correlation_id) not between 1 and 1024
      then 'correlation_id must have 1 to 1024 bytes'
    when jsonb_typeof(p_headers) <> 'object' then 'headers must be a JSON object'
    when p_headers @? 'strict $.* ? (@.type() != "string")' then 'each header must be a string'
    when p_delay is not null and p_at is not null then 'give delay or at, not both'
    when p_delay < interval '0' then 'delay must not be negative'
    when not isfinite(p_at) then 'at must be finite'
    when (p_on_duplicate in ('keep', 'replace')) is not true
      then 'on_duplicate must be ''keep'' or ''replace''' end;
begin
  if v_fault is not null then
    raise invalid_parameter_value using message = 'Cannot publish: ' || v_fault;
  end if;
end $$;
${join(
  ['text', 'json', 'jsonb'].map((type) => publishOverload(s, type)),
  '\n',
)}

create function ${s}.cancel(topic text, dedupe_id text) returns boolean language sql ${pinnedPlans}
as $$
  with cancelled as (
    delete from ${s}.deliveries d where d.topic = $1 and d.dedupe_id = $2 and dedupe_slot is not null
    returning subscription_id, key, turn
  ), noted as (
    insert into ${s}.headless_keys (subscription_id, key)
    select subscription_id, key from cancelled where turn is not null and subscription_id <> 0
    returning ${s}.wake($1)
  )
  select exists (select from cancelled)
$$;

create function ${s}.note_replaced_key() returns trigger language plpgsql as $$
begin
  insert into ${s}.headless_keys (subscription_id, key) values (old.subscription_id, old.key);
  return null;
end $$;

create trigger note_replaced_key after update of id on ${s}.deliveries for each row
  when (old.turn is not null and old.subscription_id <> 0) execute function ${s}.note_replaced_key();

-- Lets a returned delivery match its dedupe_id again, unless a twin has taken its place. That twin
-- may be uncommitted, and a worker must not wait for a publisher.
create function ${s}.reopen_dedupe(p_tid tid) returns void language plpgsql set lock_timeout = 1
as $$
begin
  update ${s}.deliveries set dedupe_slot = 0 where ctid = p_tid;
exception when unique_violation or lock_not_available then null;
end $$;
`;
}

const messageRows: Sql = sql`
  select unnest(p_ids) as id, unnest(p_topics) as topic,
    ${lines(sql`p_payloads`)} as payload, unnest(p_keys) as key,
    unnest(p_headers) as headers, unnest(p_correlation_ids) as correlation_id,
    unnest(p_delays_ms) as delay_ms, unnest(p_ats) as at, unnest(p_dedupe_ids) as dedupe_id,
    unnest(p_replace) as replace`;
