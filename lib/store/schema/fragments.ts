import { Sql, sql } from '../../postgres/sql.js';

/**
 * Settings for a function that reads `deliveries`. A queue table's statistics are always wrong, so
 * the planner is left only the index and tuple-id scans that the statements were written for.
 */
export const pinnedPlans: Sql = sql`
  set enable_seqscan = off set enable_bitmapscan = off set enable_mergejoin = off
  set plan_cache_mode = force_generic_plan set jit = off`;

/**
 * Whether `value` is in `array`, by a hash table. `= any(...)` searches linearly, and a bare `in`
 * becomes a join whose method the planner picks from a guess at the array's size.
 */
export function among(value: string, array: string): Sql {
  return new Sql(`((${value} in (select unnest(${array}))) is true)`);
}

/**
 * Matches delivery `d` to a leased `item` by tuple id. A tuple id can be reused, so the sequence
 * value and subscription are checked too; `+ 0` keeps the planner off the primary key.
 */
export const isItem: Sql = sql`
  d.ctid = item.tid and d.seq = item.seq and d.subscription_id + 0 = p_subscription`;

export function milliseconds(expression: string): Sql {
  return new Sql(`(${expression}) * interval '1 millisecond'`);
}

export function millisecondsUntil(expression: string): Sql {
  return new Sql(`1000 * date_part('epoch', (${expression}) - clock_timestamp())`);
}

/** Neither length needs the value to be read or decompressed. */
export const messageSize: Sql = sql`(octet_length(payload) + coalesce(octet_length(headers), 0))`;

/** Every state, so that a lookup by subscription and topic can use the whole primary key. */
export const inAnyState: Sql = sql`state = any ('{ready,parked,timer}')`;
