import { type Sql, sql } from '../../postgres/sql.js';
import { isItem, milliseconds, pinnedPlans } from './fragments.js';

/** The two calls that a subscriber makes. The request and reply are typed in `exchange.ts`. */
export function exchangeFunctions(s: Sql): Sql {
  return sql`
-- Renews, settles and claims under the subscription's lock. The reply is small and the payloads are
-- read afterwards, so a client that is cut off mid-reply blocks nobody.
create function ${s}.exchange(p_subscription integer, p jsonb) returns jsonb
language plpgsql ${pinnedPlans} as $$
declare
  v_lease_ms float8 := p ->> 'leaseMs';
  v_hold boolean := p ->> 'hold';
  v_lease jsonb;
  v_token uuid;
  v_result jsonb;
  v_leases jsonb := '{}';
  v_crashed jsonb := '[]';
  v_claim jsonb := p -> 'claim';
  v_durable boolean := p -> 'leases' <> '[]';
begin
  perform ${s}.lock_subscription(p_subscription);

  for v_lease in select jsonb_array_elements(p -> 'leases') loop
    v_token := v_lease ->> 'token';
    v_result := '{}';
    if v_lease ? 'handled' then
      v_result := ${s}.settle(p_subscription, v_token, (v_lease ->> 'handled')::bigint[],
        v_lease -> 'outcomes', v_hold);
    end if;
    if (v_lease ->> 'renew')::boolean then
      update ${s}.leases set expires_at = clock_timestamp() + ${milliseconds('v_lease_ms')}
      where subscription_id = p_subscription and token = v_token;
      if not found and not v_lease ? 'handled' then v_result := null; end if;
    end if;
    v_leases := v_leases || jsonb_build_object(v_token, v_result);
  end loop;

  for v_token in select token from ${s}.leases where subscription_id = p_subscription
    and (p -> 'disowned' ? token::text or p ? 'maxDeliveries' and expires_at < clock_timestamp())
  loop
    v_result := ${s}.end_lease(p_subscription, v_token,
      case when not p -> 'disowned' ? v_token::text then (p ->> 'maxDeliveries')::integer end, v_hold);
    if v_result <> 'null' then v_crashed := v_crashed || v_result; end if;
    v_claim := v_claim || '{"after": 0}';
    v_durable := true;
  end loop;

  if v_claim is not null then v_claim := ${s}.claim(p_subscription, v_lease_ms, v_claim); end if;
  perform ${s}.wake(topic) from jsonb_array_elements_text(p -> 'wake') topic;

  -- A bare claim need not wait for the disk: if a crash of the server loses it, its messages are
  -- delivered again. Keyed ones could then overlap, so they wait. The worker renews straight away.
  v_durable := v_durable or v_claim -> 'keyed' = 'true' is true;
  if not v_durable then perform set_config('synchronous_commit', 'off', true); end if;
  return jsonb_build_object('leases', v_leases, 'crashed', v_crashed, 'claim', v_claim,
    'durable', v_durable);
end $$;

-- The fields that most messages lack share one column, since each column costs the client time.
create function ${s}.read_claim(p_subscription integer, p_token uuid)
returns table (seq bigint, id uuid, topic text, key text, "createdAt" bigint, payload text,
  details json) language plpgsql ${pinnedPlans} set work_mem = '32MB' as $$
declare
  v_lease ${s}.leases := ${s}.lease_of(p_subscription, p_token);
begin
  return query select d.seq, d.id, d.topic::text, d.key::text,
    floor(1000 * date_part('epoch', d.created_at))::bigint, d.payload,
    case when d.headers is not null or d.correlation_id is not null or d.attempts > 0 then
      json_build_object('headers', d.headers, 'correlationId', d.correlation_id,
        'attempts', d.attempts,
        'failingForMs', 1000 * date_part('epoch', clock_timestamp() - d.first_failed_at)) end
  from unnest(v_lease.tids, v_lease.seqs) item(tid, seq),
    lateral (select * from ${s}.deliveries d where ${isItem} offset 0) d;
end $$;
`;
}
