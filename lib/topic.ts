import type { StandardSchemaV1 } from '@standard-schema/spec';

/** What a value looks like after the trip through the outbox: `toJSON` applied, so a Date is a string. */
export type Delivered<T> = T extends Buffer ? Buffer : Jsonified<T>;

type Jsonified<T> = T extends { toJSON(): infer J }
  ? Jsonified<J>
  : T extends object
    ? { [K in keyof T]: Jsonified<T[K]> }
    : T;

/** A topic that knows what is published to it (`In`) and what its handlers get (`Out`). */
export interface Topic<In = unknown, Out = Delivered<In>> {
  readonly name: string;
  readonly schema?: StandardSchemaV1;
  /** Only for the compiler; absent at run time. */
  readonly types?: { readonly published: In; readonly delivered: Out };
}

export const MAX_TOPIC_BYTES = 255;

export function topicName(topic: string | Topic<unknown, unknown>): string {
  return typeof topic === 'object' && topic !== null ? topic.name : topic;
}
