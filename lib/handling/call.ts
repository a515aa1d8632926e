import type { StandardSchemaV1 } from '@standard-schema/spec';
import { describeIssues } from '../encoding/schema-issues.js';
import type { OutboxMessage } from '../message.js';
import type { Delivery } from './delivery.js';
import { InvalidPayloadError } from './handler-errors.js';

/** The arguments of one call of a subscriber's method. */
export interface Call {
  readonly deliveries: readonly Delivery[];
  readonly payloads: unknown[];
}

export function messagesOf(deliveries: readonly Delivery[]): OutboxMessage[] {
  return deliveries.map((delivery) => delivery.message);
}

/** `around` sets up one message's context, so a batch must not mix contexts. */
export function byContext({ deliveries, payloads }: Call): Call[] {
  const calls = new Map<string, { deliveries: Delivery[]; payloads: unknown[] }>();
  deliveries.forEach((delivery, index) => {
    const { headers } = delivery.message;
    const context = JSON.stringify({ ...headers, traceparent: undefined, tracestate: undefined });
    const call = calls.get(context) ?? { deliveries: [], payloads: [] };
    call.deliveries.push(delivery);
    call.payloads.push(payloads[index]);
    calls.set(context, call);
  });
  return [...calls.values()];
}

export async function validate(schema: StandardSchemaV1, payload: unknown): Promise<unknown> {
  const result = await schema['~standard'].validate(payload);
  if (!result.issues) return result.value;
  throw new InvalidPayloadError(
    `The payload does not match the schema: ${describeIssues(result.issues, payload)}`,
  );
}

export function withoutFailed(call: Call): Call {
  const { deliveries, payloads } = call;
  if (!deliveries.some(({ failure }) => failure)) return call;
  return {
    deliveries: deliveries.filter(({ failure }) => !failure),
    payloads: payloads.filter((_, index) => !deliveries[index]?.failure),
  };
}
