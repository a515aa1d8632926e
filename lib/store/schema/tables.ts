import { type Sql, sql } from '../../postgres/sql.js';

// Thresholds in rows, not shares: a queue turns over many times its own size.
const eagerVacuum: Sql = sql`
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000,
  autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on, vacuum_truncate = false,
  toast.autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_threshold = 1000,
  toast.autovacuum_vacuum_cost_delay = 0, toast.vacuum_truncate = false`;

export function tables(s: Sql): Sql {
  return sql`
-- Ids are random, because a sequence could give one out twice across a failover. An unsubscribed
-- subscription keeps its row with no name, which tells it from one that a failover lost.
create table ${s}.subscriptions (
  id integer primary key default 1 + floor(random() * 2147483646),
  name text unique,
  paused boolean not null default false
);

create table ${s}.routes (
  topic text collate "C" not null,
  subscription_id integer not null references ${s}.subscriptions,
  last_seen_at timestamptz not null default now(),
  primary key (topic, subscription_id)
) with (fillfactor = 50);
create index routes_by_subscription on ${s}.routes (subscription_id);

-- ready: may be claimed. timer: waits for wake_at. parked: waits behind its key's head.
create type ${s}.delivery_state as enum ('ready', 'parked', 'timer');
create sequence ${s}.message_seq;

-- One row for each message and subscription. Subscription 0 holds the messages whose topic has none
-- yet. A claim does not touch the row, and a plain message is in the primary key's index alone.
create table ${s}.deliveries (
  subscription_id integer not null,
  state ${s}.delivery_state not null,
  seq bigint not null,
  id uuid not null,
  created_at timestamptz not null,
  due_at timestamptz not null, -- when it first fell due; a retry leaves this alone
  wake_at timestamptz, -- set exactly while the state is timer
  turn bigint, -- a key's order is (turn, due_at, seq); null without a key, and until first due
  dedupe_slot bigint, -- 0: matches its dedupe_id; null: claimed; else: returned beside a newer twin
  first_failed_at timestamptz,
  attempts integer not null default 0,
  crashes smallint not null default 0,
  announce boolean not null default false, -- whether committing this row wakes subscribers
  topic text collate "C" not null,
  key text collate "C",
  dedupe_id text collate "C",
  correlation_id text,
  headers text,
  errors jsonb,
  payload text not null, -- JSON, or "b" and base64; jsonb would refuse NUL and lone surrogates
  primary key (subscription_id, state, topic, seq)
) with (${eagerVacuum});

-- No plan depends on these, and analyzing them would read and sort sampled payloads again and again.
alter table ${s}.deliveries alter id set statistics 0, alter dedupe_id set statistics 0,
  alter correlation_id set statistics 0, alter headers set statistics 0, alter errors set statistics 0,
  alter payload set statistics 0;

create index deliveries_timers on ${s}.deliveries (subscription_id, wake_at)
  where wake_at is not null;
create index deliveries_keys on ${s}.deliveries (subscription_id, key, turn, due_at, seq)
  where turn is not null;
create unique index deliveries_dedupe
  on ${s}.deliveries (topic, dedupe_id, subscription_id, dedupe_slot) where dedupe_id is not null;

-- One row for each claim, with parallel arrays of the deliveries that it still holds.
create table ${s}.leases (
  subscription_id integer not null,
  token uuid not null,
  expires_at timestamptz not null,
  alone boolean not null, -- a suspect that runs by itself, so a crash is its own
  filenode oid not null, -- the file of deliveries that tids point into
  seqs bigint[] not null,
  tids tid[] not null,
  keys text[] collate "C", -- null if none has a key
  primary key (subscription_id, token)
) with (${eagerVacuum});
alter table ${s}.leases
  alter seqs set storage external, alter tids set storage external, alter keys set storage external;

create table ${s}.dead_letters (
  subscription_id integer not null,
  id uuid not null,
  seq bigint not null,
  turn bigint,
  created_at timestamptz not null,
  due_at timestamptz not null,
  failed_at timestamptz not null,
  attempts integer not null,
  holds_key boolean not null,
  reason text not null check (reason in ('exhausted', 'rejected', 'invalid', 'crashed')),
  topic text collate "C" not null,
  key text collate "C",
  correlation_id text,
  headers text,
  errors jsonb not null,
  payload text not null,
  primary key (id, subscription_id)
);
create index dead_letters_by_time on ${s}.dead_letters (subscription_id, failed_at);
create index dead_letters_holding on ${s}.dead_letters (subscription_id, key) where holds_key;

-- Keys whose head went away outside the subscription's lock. The next claim unparks them.
create table ${s}.headless_keys (
  subscription_id integer not null,
  id uuid not null default gen_random_uuid(),
  key text collate "C" not null,
  primary key (subscription_id, id)
) with (${eagerVacuum});

-- The claims inside each rate limit's sliding window.
create table ${s}.rate_grants (
  subscription_id integer not null,
  granted_at timestamptz not null,
  token uuid not null,
  messages integer not null,
  primary key (subscription_id, granted_at, token)
) with (${eagerVacuum});

do $$ begin
  alter table ${s}.deliveries alter payload set compression lz4;
exception when feature_not_supported then null; -- a server built without lz4 keeps pglz
end $$;
`;
}
