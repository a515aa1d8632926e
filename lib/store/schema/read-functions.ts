import { Sql, sql } from '../../postgres/sql.js';
import { pinnedPlans } from './fragments.js';

/** A control character, which neither JSON nor base64 can hold. */
export const PAYLOAD_SEPARATOR = '\x1e';

/**
 * Gives the leased deliveries in these arrays as one `ClaimPart`, or no row if all have gone. A
 * reused tuple id may add a stranger, which the client drops since it is not in `seqs`.
 */
export function claimPart(s: Sql, arrayOf: (column: 'seqs' | 'tids' | 'keys') => string): Sql {
  return sql`
    select to_json(${new Sql(arrayOf('seqs'))}) as seqs, to_json(${new Sql(arrayOf('keys'))}) as keys,
      json_agg(seq) as present, json_agg(id) as ids, json_agg(topic) as topics,
      json_agg(floor(1000 * date_part('epoch', created_at))::bigint) as "createdAt",
      json_object_agg(seq, json_build_object('headers', headers, 'correlationId', correlation_id,
        'attempts', attempts,
        'excused', jsonb_array_length(jsonb_path_query_array(errors,
          '$[*] ? (@.excused == true && @.attempt == $n)', jsonb_build_object('n', attempts + 1))),
        'failingForMs', 1000 * date_part('epoch', clock_timestamp() - first_failed_at)))
        filter (where num_nonnulls(headers, correlation_id, errors) > 0 or attempts > 0) as details,
      string_agg(payload, chr(${PAYLOAD_SEPARATOR.charCodeAt(0)})) as payloads
    from ${s}.deliveries
    where ctid = any (${new Sql(arrayOf('tids'))}) and subscription_id + 0 = p_subscription
    having count(*) > 0`;
}

export function readFunctions(s: Sql): Sql {
  return sql`
-- One row for each p_step messages, since each row and column costs the client time.
create function ${s}.read_claim(p_subscription integer, p_token uuid, p_step integer)
returns table (seqs json, keys json, present json, ids json, topics json, "createdAt" json,
  details json, payloads text) language plpgsql ${pinnedPlans} set work_mem = '32MB' as $$
declare
  v_lease ${s}.leases := ${s}.lease_of(p_subscription, p_token);
begin
  for n in 1..coalesce(cardinality(v_lease.seqs), 0) by p_step loop
    return query ${claimPart(s, (column) => `v_lease.${column}[n : n + p_step - 1]`)};
  end loop;
end $$;
`;
}
