import { type Sql, sql } from '../../postgres/sql.js';
import { milliseconds, pinnedPlans } from './fragments.js';

/** A claim up to this size comes with the reply, which then still fits in a socket's buffer. */
const INLINE_MESSAGES = 32;
const INLINE_BYTES = 12_000;

/** A subscriber's round trip. The request and reply are typed in `exchange.ts`. */
export function exchangeFunctions(s: Sql): Sql {
  return sql`
-- Renews, settles and claims under the subscription's lock. The reply is small and a large claim is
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
  v_claim jsonb := p -> 'claim';
  v_reply jsonb;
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

  if p -> 'disowned' <> '[]' then
    for v_token in select token from ${s}.leases
      where subscription_id = p_subscription and p -> 'disowned' ? token::text
    loop
      perform ${s}.end_lease(p_subscription, v_token, null, v_hold);
      v_claim := v_claim || '{"after": 0}';
      v_durable := true;
    end loop;
  end if;

  if v_claim is not null then
    v_claim := ${s}.claim(p_subscription, v_lease_ms, v_hold,
      jsonb_populate_record(null::${s}.claim_request, v_claim));
    if (v_claim ->> 'count')::integer <= ${INLINE_MESSAGES}
      and (v_claim ->> 'bytes')::bigint <= ${INLINE_BYTES} then
      select v_claim || jsonb_build_object('parts', jsonb_agg(part)) into v_claim
      from ${s}.read_claim(p_subscription, (p -> 'claim' ->> 'token')::uuid, ${INLINE_MESSAGES}) part;
    end if;
  end if;
  if (p ->> 'wakeOthers')::boolean then
    perform ${s}.wake(topic) from ${s}.routes where subscription_id = p_subscription;
  end if;

  -- A small, bare claim need not wait for the disk: if a crash of the server loses it, its messages are
  -- delivered again. Keyed ones could then overlap, so they wait. The worker renews straight away.
  -- Whoever pays for a synchronous standby expects a failover to repeat nothing, so there all wait.
  v_durable := v_durable or (v_claim -> 'keyed' = 'true' or v_claim -> 'crashed' @> '[{}]'
    or (v_claim ->> 'count')::integer > ${INLINE_MESSAGES}) is true
    or current_setting('synchronous_standby_names') <> '';
  if not v_durable then v_result := to_jsonb(set_config('synchronous_commit', 'off', true)); end if;
  v_reply := jsonb_build_object('leases', v_leases, 'claim', v_claim, 'durable', v_durable);
  -- Thousands of failures make a reply that a silent client could leave half sent, under the lock.
  if pg_column_size(v_reply) > 32768 then
    perform set_config('tcp_user_timeout', v_lease_ms::integer::text, true);
  end if;
  return v_reply;
end $$;
`;
}
