import type { EncodedMessage } from '../encoding/message-encoding.js';
import { arrayText, identifier } from '../postgres/sql.js';
import { insertPlain, insertPlainBatch } from './schema/delivery-inserts.js';

/** A statement for the app's own connection. Every value and result is text, which all ORMs pass alike. */
export interface Statement {
  readonly text: string;
  readonly values: (string | null)[];
  /** Does the same with the same values, and gives no rows. Faster, but only if it is kept prepared. */
  readonly whenPrepared?: string;
}

type Placeholders = Readonly<Record<string, string>>;

const MESSAGE: Placeholders = {
  id: '$1::text::uuid',
  topic: '$2::text',
  payload: '$3::text',
  key: '$4::text',
  headers: '$5::text',
  correlation_id: '$6::text',
};

const BATCH: Placeholders = {
  ...MESSAGE,
  id: '$1::text',
  key: '$4::text::text[]',
  headers: '$5::text::text[]',
  correlation_id: '$6::text::text[]',
};

const listed = (parameters: Placeholders): string => Object.values(parameters).join(', ');

/** Each statement gives one row with one column, `result`. */
export class PublishStatements {
  private readonly s: string;
  private readonly plain: (values: Statement['values']) => Statement;
  private readonly plainBatch: (values: Statement['values']) => Statement;

  constructor(schemaName: string) {
    const s = identifier(schemaName);
    const twins = (
      name: string,
      insert: typeof insertPlain,
      parameters: Placeholders,
    ): typeof this.plain => {
      const text = `select ${s.text}.${name}(${listed(parameters)}) as result`;
      const whenPrepared = insert(s, (field) => parameters[field] as string).text;
      return (values) => ({ text, values, whenPrepared });
    };
    this.s = s.text;
    this.plain = twins('enqueue_plain', insertPlain, MESSAGE);
    this.plainBatch = twins('enqueue_plain_batch', insertPlainBatch, BATCH);
  }

  /** Gives the ids that were not written, joined by commas. */
  enqueue(messages: readonly EncodedMessage[]): Statement {
    const [first] = messages;
    if (first && messages.length === 1) return this.enqueueOne(first);
    return first && messages.every((m) => m.topic === first.topic && isPlain(m))
      ? this.plainBatch([
          messages.map((m) => m.id).join('\n'),
          first.topic,
          ...contentColumns(messages),
        ])
      : this.enqueueMany(messages);
  }

  private enqueueOne(m: EncodedMessage): Statement {
    const { id, topic, payload, key = null, headers = null, correlationId = null } = m;
    const values = [id, topic, payload, key, headers, correlationId];
    if (isPlain(m)) return this.plain(values);
    const { delayMs, at = null, dedupeId = null, replace = false } = m;
    return {
      text: `select case when ${this.s}.enqueue(${listed(MESSAGE)}, $7::text::float8,
        $8::text::timestamptz, $9::text, $10::text::boolean) is null then $11::text end as result`,
      values: [...values, delayMs?.toString() ?? null, at, dedupeId, String(replace), id],
    };
  }

  private enqueueMany(messages: readonly EncodedMessage[]): Statement {
    // One wake-up for each topic is enough.
    const idByTopic = new Map<string, string>();
    for (const { topic, id } of messages) idByTopic.set(topic, id);
    return {
      text: `select ${this.s}.enqueue_many($1::text::uuid[], $2::text::text[], $3::text,
        $4::text::text[], $5::text::text[], $6::text::text[], $7::text::float8[],
        $8::text::timestamptz[], $9::text::text[], $10::text::boolean[], $11::text::uuid[]) as result`,
      values: [
        `{${messages.map((m) => m.id).join(',')}}`,
        column(messages, (m) => m.topic),
        ...contentColumns(messages),
        column(messages, (m) => m.delayMs),
        column(messages, (m) => m.at),
        column(messages, (m) => m.dedupeId),
        column(messages, (m) => m.replace),
        arrayText([...idByTopic.values()]),
      ],
    };
  }

  /** Gives 'true' if any delivery was removed. */
  cancel(topic: string, dedupeId: string): Statement {
    return {
      text: `select ${this.s}.cancel($1::text, $2::text)::text as result`,
      values: [topic, dedupeId],
    };
  }

  complete(subscriptionId: number, token: string, seq: number): Statement {
    return {
      text: `select ${this.s}.complete($1::text::integer, $2::text::uuid, $3::text::bigint) as result`,
      values: [String(subscriptionId), token, String(seq)],
    };
  }
}

function isPlain({ delayMs, at, dedupeId }: EncodedMessage): boolean {
  return delayMs === undefined && at === undefined && dedupeId === undefined;
}

/** The payloads, keys, headers and correlation ids. */
function contentColumns(messages: readonly EncodedMessage[]): Statement['values'] {
  return [
    messages.map((m) => m.payload).join('\n'),
    column(messages, (m) => m.key),
    column(messages, (m) => m.headers),
    column(messages, (m) => m.correlationId),
  ];
}

/** Null if no message has the field. */
function column(
  messages: readonly EncodedMessage[],
  field: (message: EncodedMessage) => string | number | boolean | undefined,
): string | null {
  return messages.some((m) => field(m) !== undefined)
    ? arrayText(messages.map((m) => field(m) ?? null))
    : null;
}
