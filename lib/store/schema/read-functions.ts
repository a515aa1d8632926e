import { type Sql, sql } from '../../postgres/sql.js';
import { pinnedPlans } from './fragments.js';

/** A control character, which neither JSON nor base64 can hold. */
export const PAYLOAD_SEPARATOR = '\x1e';

/** The rows are typed as `ClaimPart`. */
export function readFunctions(s: Sql): Sql {
  return sql`
-- One row for each p_step messages, since each row and column costs the client time. "seqs" and "keys"
-- are the lease's, in its order. The rest follow "present", where a reused tuple id may add a stranger.
create function ${s}.read_claim(p_subscription integer, p_token uuid, p_step integer)
returns table (seqs json, keys json, present json, ids json, topics json, "createdAt" json,
  details json, payloads text) language plpgsql ${pinnedPlans} set work_mem = '32MB' as $$
declare
  v_lease ${s}.leases := ${s}.lease_of(p_subscription, p_token);
begin
  for n in 1..coalesce(cardinality(v_lease.seqs), 0) by p_step loop
    return query select to_json(v_lease.seqs[n : n + p_step - 1]),
      to_json(v_lease.keys[n : n + p_step - 1]), json_agg(seq), json_agg(id), json_agg(topic),
      json_agg(floor(1000 * date_part('epoch', created_at))::bigint),
      json_object_agg(seq, json_build_object('headers', headers, 'correlationId', correlation_id,
        'attempts', attempts,
        'excused', jsonb_array_length(jsonb_path_query_array(errors,
          '$[*] ? (@.excused == true && @.attempt == $n)', jsonb_build_object('n', attempts + 1))),
        'failingForMs', 1000 * date_part('epoch', clock_timestamp() - first_failed_at))
      ) filter (where headers is not null or correlation_id is not null or errors is not null
        or attempts > 0),
      string_agg(payload, chr(${PAYLOAD_SEPARATOR.charCodeAt(0)}))
    from ${s}.deliveries
    where ctid = any (v_lease.tids[n : n + p_step - 1]) and subscription_id + 0 = p_subscription
    having count(*) > 0;
  end loop;
end $$;
`;
}
