import { randomUUID } from 'node:crypto';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { InvalidMessageError } from '../errors.js';
import type { MessageHeaders } from '../message.js';
import type { Duration } from '../options/duration.js';
import { describeStorableText, isStorableText } from '../options/validation.js';
import { MAX_TOPIC_BYTES, type Topic, topicName } from '../topic.js';
import { encodeDelay, encodeInstant } from './due-time.js';
import { decodePayload, encodePayload, kindOf } from './payload-codec.js';
import { describeIssues } from './schema-issues.js';

export interface MessageOptions {
  /** Messages with one key run one at a time, in the order of publishing. Default: no order. */
  key?: string;
  /** Strings that travel with the message; an undefined one is left out. Default: none. */
  headers?: Readonly<Record<string, string | undefined>>;
  /** Your own id, by which to find the message later. Default: none. */
  correlationId?: string;
  /** How long to wait before delivery. Default: no wait. */
  delay?: Duration;
  /** When to deliver: a Date, an ISO 8601 string with its zone, or epoch milliseconds. Default: now. */
  at?: Date | string | number;
  /** Merges with an unclaimed message of the topic that has the same one. Default: none. */
  dedupeId?: string;
  /** Whether the waiting duplicate stays, or takes the new payload and time. Default `'keep'`. */
  onDuplicate?: 'keep' | 'replace';
}

export interface OutgoingMessage<T = unknown> extends MessageOptions {
  topic: string | Topic<T, unknown>;
  payload: NoInfer<T>;
}

export interface EncodedMessage {
  id: string;
  topic: string;
  payload: string;
  key?: string;
  /** A JSON object; undefined if there are none. */
  headers?: string;
  correlationId?: string;
  delayMs?: number;
  /** ISO 8601. */
  at?: string;
  dedupeId?: string;
  replace?: boolean;
}

export interface EncodingContext {
  maxPayloadBytes: number;
  /** Added to each message, whose own headers win. */
  headers?: MessageOptions['headers'];
}

export const MAX_ID_BYTES = 1024;
const MAX_HEADER_BYTES = 2 ** 20;

const OPTIONS = ['key', 'headers', 'correlationId', 'delay', 'at', 'dedupeId', 'onDuplicate'];
const FIELDS = new Set(['topic', 'payload', 'tx', 'standalone', ...OPTIONS]);

/** Validates and encodes messages. Gives a promise only if a topic's schema does. */
export function encodeMessages(
  messages: readonly OutgoingMessage[],
  context: EncodingContext,
): EncodedMessage[] | Promise<EncodedMessage[]> {
  if (!Array.isArray(messages)) throw new InvalidMessageError('The messages must be an array');
  const ambient = encodeHeaders(undefined, context.headers);
  const encoded: EncodedMessage[] = [];
  const checks: Promise<void>[] = [];
  for (let index = 0; index < messages.length; index++) {
    const explain = (error: unknown): never => {
      throw refusal(error, messages, index);
    };
    try {
      const message: OutgoingMessage = messages[index];
      const next = encodeMessage(message, context, ambient);
      encoded.push(next);
      const check = checkSchema((message.topic as Topic).schema, next.payload);
      if (check) checks.push(check.catch(explain));
    } catch (error) {
      // Nobody else will wait for the checks in flight.
      void Promise.allSettled(checks);
      explain(error);
    }
  }
  return checks.length === 0 ? encoded : Promise.all(checks).then(() => encoded);
}

function encodeMessage(
  message: OutgoingMessage,
  context: EncodingContext,
  ambientHeaders: string | undefined,
): EncodedMessage {
  if (typeof message !== 'object' || message === null) {
    throw new InvalidMessageError('it must be an object with a topic and a payload');
  }
  for (const field in message) {
    if (FIELDS.has(field)) continue;
    throw new InvalidMessageError(
      `option ${JSON.stringify(field)} is unknown (known: tx, standalone, ${OPTIONS.join(', ')})`,
    );
  }
  const { headers, delay, at } = message;
  if (delay != null && at != null) {
    throw new InvalidMessageError('options "delay" and "at" exclude each other');
  }
  return {
    id: randomUUID(),
    topic: storable('topic', topicName(message.topic), MAX_TOPIC_BYTES),
    payload: encodePayload(message.payload, context.maxPayloadBytes),
    key: optionalId('option "key"', message.key),
    headers: headers == null ? ambientHeaders : encodeHeaders(context.headers, headers),
    correlationId: optionalId('option "correlationId"', message.correlationId),
    delayMs: delay == null ? undefined : encodeDelay(delay),
    at: at == null ? undefined : encodeInstant(at),
    dedupeId: optionalId('option "dedupeId"', message.dedupeId),
    replace: replacesDuplicate(message),
  };
}

/** The text, if PostgreSQL can store it unchanged. `what` names it in the error. */
export function storable(what: string, value: unknown, maxBytes: number): string {
  if (isStorableText(value, maxBytes)) return value;
  const got = typeof value === 'string' ? '' : ` (got ${kindOf(value).toLowerCase()})`;
  throw new InvalidMessageError(`${what} must be ${describeStorableText(maxBytes)}${got}`);
}

function optionalId(what: string, value: unknown): string | undefined {
  return value == null ? undefined : storable(what, value, MAX_ID_BYTES);
}

function replacesDuplicate({ onDuplicate, dedupeId }: MessageOptions): true | undefined {
  if (onDuplicate == null || onDuplicate === 'keep') return undefined;
  if (onDuplicate !== 'replace') {
    throw new InvalidMessageError(`option "onDuplicate" must be 'keep' or 'replace'`);
  }
  if (dedupeId == null) throw new InvalidMessageError('option "onDuplicate" needs a "dedupeId"');
  return true;
}

function encodeHeaders(ambient: unknown, own: unknown): string | undefined {
  const entries = [...headerEntries(ambient), ...headerEntries(own)];
  if (entries.length === 0) return undefined;
  const json = JSON.stringify(Object.fromEntries(entries) satisfies MessageHeaders);
  if (Buffer.byteLength(json) <= MAX_HEADER_BYTES) return json;
  throw new InvalidMessageError(`headers are larger than ${MAX_HEADER_BYTES} bytes`);
}

function headerEntries(headers: unknown): [string, string][] {
  if (headers == null) return [];
  if (kindOf(headers) !== 'Object') {
    throw new InvalidMessageError(`headers must be an object of strings (got ${kindOf(headers)})`);
  }
  return Object.entries(headers).filter(([name, value]) => {
    if (typeof value === 'string' || value === undefined) return value !== undefined;
    throw new InvalidMessageError(
      `header ${JSON.stringify(name)} must be a string (got ${kindOf(value).toLowerCase()})`,
    );
  });
}

/** The schema sees what a subscriber will see, so a Date is already a string. */
function checkSchema(
  schema: StandardSchemaV1 | undefined,
  stored: string,
): Promise<void> | undefined {
  if (schema === undefined) return undefined;
  const payload = decodePayload(stored);
  const judge = ({ issues }: StandardSchemaV1.Result<unknown>): undefined => {
    if (!issues) return;
    throw new InvalidMessageError(`its schema refuses ${describeIssues(issues, payload)}`);
  };
  const result = schema['~standard'].validate(payload);
  return 'then' in result ? result.then(judge) : judge(result);
}

/** Says which message is at fault. */
function refusal(
  error: unknown,
  messages: readonly OutgoingMessage[],
  index: number,
): InvalidMessageError {
  const topic = messages[index] && topicName(messages[index].topic);
  const which = messages.length > 1 ? `messages[${index}]` : 'the message';
  const where = isStorableText(topic, MAX_TOPIC_BYTES) ? ` to ${JSON.stringify(topic)}` : '';
  const { message, cause } =
    error instanceof InvalidMessageError ? error : { message: 'its schema threw', cause: error };
  return new InvalidMessageError(
    `Cannot publish ${which}${where}: ${message}`,
    cause === undefined ? undefined : { cause },
  );
}
