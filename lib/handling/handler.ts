import { AsyncResource } from 'node:async_hooks';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { decodePayload } from '../encoding/payload-codec.js';
import { describeIssues } from '../encoding/schema-issues.js';
import { readable } from '../error-chain.js';
import { OutboxError } from '../errors.js';
import type { HandlerHook, OutboxHooks } from '../hooks.js';
import type { OutboxMessage } from '../message.js';
import type { Around } from '../options/module-options.js';
import type { Delivery } from './delivery.js';
import { HandlerTimeoutError, InvalidPayloadError } from './handler-errors.js';
import { HANDLED, type Outcome, RELEASED } from './outcome.js';
import { outcomeOfFailure } from './retry-policy.js';
import type { SubscriberDefinition } from './subscriber-definition.js';
import { untilSettled } from './until-settled.js';

/** Runs a subscriber's method on deliveries, and decides each one's outcome. It knows no database. */
export class Handler {
  private readonly schemas = new Map<string, StandardSchemaV1>();

  constructor(
    private readonly definition: SubscriberDefinition,
    private readonly hooks: OutboxHooks,
    private readonly around: Around | undefined,
  ) {
    for (const topic of definition.topics) {
      const schema = definition.settings.schema ?? topic.schema;
      if (schema) this.schemas.set(topic.name, schema);
    }
  }

  /** Takes one delivery, or up to a batch. Calls `done` once, later, with their outcomes in order. */
  run(deliveries: readonly Delivery[], done: (outcomes: Outcome[]) => void): void {
    const { timeout } = this.definition.settings;
    let timedOut: HandlerTimeoutError | undefined;
    let finished = false;
    const finish = (): void => {
      if (finished) return;
      finished = true;
      clearTimeout(timer);
      done(this.outcomesOf(deliveries, timedOut));
    };
    // A handler that ignores its signal keeps its lease and key for one more timeout.
    const timer = setTimeout(() => {
      if (timedOut) return finish();
      timedOut = new HandlerTimeoutError(`The handler ran past its timeout of ${timeout} ms`);
      for (const delivery of deliveries) delivery.abort(timedOut);
      timer.refresh();
    }, timeout).unref();
    void this.attempt(deliveries).then(finish);
  }

  private outcomesOf(
    deliveries: readonly Delivery[],
    timedOut: HandlerTimeoutError | undefined,
  ): Outcome[] {
    // A batch may span leases, and a handler that stops for one of them stops for all.
    let interrupted = false;
    let cutShort = timedOut !== undefined;
    for (const { interruption, listening } of deliveries) {
      if (!interruption) continue;
      interrupted = true;
      cutShort ||= listening;
    }
    return deliveries.map(({ failure, message, stored }) => {
      if (!failure && !cutShort) return HANDLED;
      if (interrupted) return RELEASED;
      return outcomeOfFailure(this.definition.settings.retry, {
        error: timedOut ?? readable(failure?.error),
        message,
        failingForMs: stored.details?.failingForMs ?? 0,
      });
    });
  }

  private async attempt(deliveries: readonly Delivery[]): Promise<void> {
    const valid: Call = { deliveries: [], payloads: [] };
    for (const delivery of deliveries) {
      try {
        const schema = this.schemas.get(delivery.stored.topic);
        const decoded = decodePayload(delivery.stored.payload);
        valid.payloads.push(schema ? await validate(schema, decoded) : decoded);
        valid.deliveries.push(delivery);
      } catch (error) {
        delivery.failure = { error };
      }
    }
    if (valid.deliveries.length === 0) return;
    for (const call of this.around && deliveries.length > 1 ? byContext(valid) : [valid]) {
      try {
        // The schema or an earlier call may have outlasted the timeout or the lease.
        for (const delivery of call.deliveries) delivery.throwIfAborted();
        // A scope of its own, or what one handler puts in an AsyncLocalStorage would reach the next.
        await new AsyncResource('OutboxHandler').runInAsyncScope(this.call, undefined, call);
      } catch (error) {
        for (const delivery of call.deliveries) delivery.failure ??= { error };
      }
    }
  }

  private readonly call = (call: Call): unknown =>
    this.around || this.hooks.around.length > 0 ? this.wrap(call) : this.invoke(call);

  private invoke({ deliveries, payloads }: Call): unknown {
    const first = deliveries[0] as Delivery;
    const result = this.definition.settings.batch
      ? this.definition.invoke(payloads, messagesOf(deliveries))
      : this.definition.invoke(payloads[0], first.message);
    return untilSettled(result, first);
  }

  private wrap(call: Call): Promise<unknown> {
    const { around } = this;
    const messages = messagesOf(call.deliveries);
    const hooks: HandlerHook[] = [...this.hooks.around];
    if (around) hooks.push((all, next) => around(all[0] as OutboxMessage, next));
    return hooks.reduceRight<() => Promise<unknown>>(
      (next, hook) => () => throughHook(hook, messages, next),
      async () => this.invoke(call),
    )();
  }
}

interface Call {
  readonly deliveries: Delivery[];
  readonly payloads: unknown[];
}

function messagesOf(deliveries: readonly Delivery[]): OutboxMessage[] {
  return deliveries.map((delivery) => delivery.message);
}

/** `around` sets up one message's context, so a batch must not mix contexts. */
function byContext({ deliveries, payloads }: Call): Call[] {
  const calls = new Map<string, Call>();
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

async function validate(schema: StandardSchemaV1, payload: unknown): Promise<unknown> {
  const result = await schema['~standard'].validate(payload);
  if (!result.issues) return result.value;
  throw new InvalidPayloadError(
    `The payload does not match the schema: ${describeIssues(result.issues, payload)}`,
  );
}

/** A hook that forgets to call or to await `next` must not acknowledge an unhandled message. */
async function throughHook(
  hook: HandlerHook,
  messages: readonly OutboxMessage[],
  next: () => Promise<unknown>,
): Promise<unknown> {
  let inner: Promise<unknown> | undefined;
  let innerEnded: Promise<unknown> | undefined;
  try {
    await hook(messages, () => {
      inner = next();
      innerEnded = inner.catch(() => undefined);
      return inner;
    });
  } finally {
    await innerEnded;
  }
  if (!inner) throw new OutboxError('The "around" option returned without calling next()');
  return inner;
}
