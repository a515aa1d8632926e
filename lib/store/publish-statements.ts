import type { EncodedMessage } from '../encoding/message-encoding.js';
import { arrayText, identifier } from '../postgres/sql.js';

/** A statement for the app's own connection. Every value and result is text, which all ORMs pass alike. */
export interface Statement {
  readonly text: string;
  readonly values: (string | null)[];
}

/** Each statement gives one row with one column, `result`. */
export class PublishStatements {
  private readonly s: string;

  constructor(schemaName: string) {
    this.s = identifier(schemaName).text;
  }

  /** Gives the ids that were not written, joined by commas. */
  enqueue(messages: readonly EncodedMessage[]): Statement {
    return messages.length === 1
      ? this.enqueueOne(messages[0] as EncodedMessage)
      : this.enqueueMany(messages);
  }

  private enqueueOne(m: EncodedMessage): Statement {
    const values: string[] = [];
    const bind = (value: string | number | undefined, cast = ''): string =>
      value === undefined ? 'null' : `$${values.push(String(value))}::text${cast}`;
    const plain = `${bind(m.id, '::uuid')},${bind(m.topic)},${bind(m.payload)},${bind(m.key)},${bind(m.headers)},${bind(m.correlationId)}`;
    if (m.delayMs === undefined && m.at === undefined && m.dedupeId === undefined) {
      return { text: `select ${this.s}.enqueue_plain(${plain}) as result`, values };
    }
    const rest = `${bind(m.delayMs, '::float8')},${bind(m.at, '::timestamptz')},${bind(m.dedupeId)},${m.replace === true}`;
    const text = `select case when ${this.s}.enqueue(${plain},${rest}) is null then ${bind(m.id)} end as result`;
    return { text, values };
  }

  private enqueueMany(messages: readonly EncodedMessage[]): Statement {
    const column = (field: keyof EncodedMessage): string | null =>
      messages.some((m) => m[field] !== undefined)
        ? arrayText(messages.map((m) => m[field] ?? null))
        : null;
    // One wake-up for each topic is enough.
    const idByTopic = new Map<string, string>();
    for (const { topic, id } of messages) idByTopic.set(topic, id);
    return {
      text: `select ${this.s}.enqueue_many($1::text::uuid[], $2::text::text[], $3::text,
        $4::text::text[], $5::text::text[], $6::text::text[], $7::text::float8[],
        $8::text::timestamptz[], $9::text::text[], $10::text::boolean[], $11::text::uuid[]) as result`,
      values: [
        `{${messages.map((m) => m.id).join(',')}}`,
        column('topic'),
        messages.map((m) => m.payload).join('\n'),
        ...(
          ['key', 'headers', 'correlationId', 'delayMs', 'at', 'dedupeId', 'replace'] as const
        ).map(column),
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
