import { type Sql, sql } from '../../postgres/sql.js';

/** Opens the message of the errors that fence off a former reader. */
export const SUPERSEDED = 'Another reader has taken over the change stream';

export function changeTables(schema: Sql): Sql {
  return sql`
    create table ${schema}.change_streams (
      name text primary key,
      -- The one reader that may write checkpoints.
      reader uuid,
      -- The state of the publication that the slot is known to be younger than.
      publication text,
      -- Set while the slot is being replaced, so that an attempt which dies leaves the cause behind.
      replacing text,
      generation bigint not null default 0
    );

    create table ${schema}.change_members (
      stream text not null,
      name text not null,
      tables text[] not null,
      -- The rebuild that the copy comes from. Clearing it voids whatever the member is doing.
      build uuid,
      system_id text,
      timeline integer,
      lossless boolean not null default false,
      -- The slot is never acknowledged past this. Null holds nothing.
      lsn pg_lsn,
      ordinal bigint not null default 0,
      -- Without one the row is a floor: it holds the slot, and permits no resume.
      fingerprint jsonb,
      reason text not null default 'new-member',
      state text not null default 'waiting',
      rebuilds integer not null default 0,
      repeats integer not null default 0,
      rebuild_started_at timestamptz,
      rebuilt_at timestamptz,
      last_seen_at timestamptz not null default now(),
      primary key (stream, name)
    ) with (fillfactor = 50);

    -- Apart from change_members, whose updates would fail a member's REPEATABLE READ transaction.
    create table ${schema}.change_completions (
      stream text not null,
      name text not null,
      reader uuid not null,
      build uuid,
      lsn pg_lsn,
      ordinal bigint,
      primary key (stream, name)
    ) with (fillfactor = 50);

    create function ${schema}.check_change_reader(_stream text, _reader uuid) returns void
    language plpgsql as $$
    begin
      perform from ${schema}.change_streams where name = _stream and reader = _reader for share;
      if not found then raise exception ${SUPERSEDED}; end if;
    end $$;

    create function ${schema}.complete_changes(
      _stream text, _name text, _reader uuid, _build uuid, _lsn pg_lsn, _ordinal bigint
    ) returns void language plpgsql as $$
    begin
      update ${schema}.change_completions set build = _build, lsn = _lsn, ordinal = _ordinal
      where stream = _stream and name = _name and reader = _reader;
      if not found then raise exception ${SUPERSEDED}; end if;
    end $$;`;
}
