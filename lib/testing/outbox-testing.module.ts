import {
  type DynamicModule,
  Global,
  Inject,
  Module,
  type OnApplicationBootstrap,
} from '@nestjs/common';
import type { Row } from '../changes/change.js';
import type { RebuildReason } from '../events/change.events.js';
import type { OutboxMessage } from '../message.js';
import { type Duration, MAX_DELAY_MS } from '../options/duration.js';
import type { OutboxModuleOptions } from '../options/module-options.js';
import { duration, options, parseOptions } from '../options/validation.js';
import { type Delivered, type Topic, topicName } from '../topic.js';
import type { TestChange } from './memory-changes.js';
import { MemoryOutbox } from './memory-outbox.js';
import type { Entry } from './memory-queue.js';
import type { QueryAnswer } from './memory-transaction.js';
import {
  type PublishedMessage,
  type UnhandledMessage,
  viewPublished,
  viewUnhandled,
} from './message-views.js';
import { type TestMessage, testMessage } from './test-message.js';
import { TEST_OPTIONS, testingMetadata } from './testing.providers.js';

type TopicFilter<T> = string | Topic<T, unknown> | undefined;

const advanceSchema = options({ duration: duration(0, MAX_DELAY_MS) });

/**
 * Stands in for `OutboxModule`, with no database. Import it, or override the real module with it;
 * `moduleRef.get(OutboxTestingModule)` then drives delivery. Nothing is handled until `flush()`.
 */
@Global()
@Module(testingMetadata)
export class OutboxTestingModule implements OnApplicationBootstrap {
  /** Uses these options in place of the app's own. None is required. */
  static forRoot(given: OutboxModuleOptions = {}): DynamicModule {
    return { module: OutboxTestingModule, providers: [{ provide: TEST_OPTIONS, useValue: given }] };
  }

  /** @internal */
  constructor(@Inject(MemoryOutbox) private readonly memory: MemoryOutbox) {}

  /** A wrong subscriber stops start-up, as it would in production. */
  onApplicationBootstrap(): void {
    this.memory.subscriptions.all();
    this.memory.changes.all();
  }

  /** Every committed message of the topic, or of all topics, in order; also those handled since. */
  published<T = unknown>(topic?: TopicFilter<T>): PublishedMessage<Delivered<T>>[] {
    return this.memory.publisher
      .committed()
      .filter((message) => matches(topic, message.topic))
      .map((message) => viewPublished(message));
  }

  /** The deliveries that wait for a flush, a timer, a retry or their key. */
  pending<T = unknown>(topic?: TopicFilter<T>): UnhandledMessage<Delivered<T>>[] {
    return this.unhandled('waiting', topic);
  }

  deadLetters<T = unknown>(topic?: TopicFilter<T>): UnhandledMessage<Delivered<T>>[] {
    return this.unhandled('dead', topic);
  }

  /** Handles all that is due, and what those handlers publish. Their failures retry; they are not thrown. */
  flush(): Promise<void> {
    return this.memory.worker.flush();
  }

  /** Moves the outbox's clock, and handles each timer and retry as it falls due. */
  async advance(by: Duration): Promise<void> {
    await this.memory.worker.advance(
      parseOptions('advance', advanceSchema, { duration: by }).duration,
    );
  }

  /** Calls `apply` of each change subscriber that follows the tables, as for one commit. Rejects if one throws. */
  feedChanges(...changes: (TestChange | readonly TestChange[])[]): Promise<void> {
    return this.memory.changes.apply(changes.flat());
  }

  /** Calls `rebuild` of each change subscriber that follows any of the tables. Rejects if one throws. */
  feedSnapshot(
    rowsByTable: Readonly<Record<string, Row[]>>,
    reason: RebuildReason = 'new-member',
  ): Promise<void> {
    return this.memory.changes.rebuild(rowsByTable, reason);
  }

  /** Answers `tx.query` inside `transaction()`, which otherwise gives no rows. */
  onQuery(answer: QueryAnswer): void {
    this.memory.transactions.answer = answer;
  }

  /** The same as the exported `testMessage`. */
  testMessage(fields?: Partial<OutboxMessage>): TestMessage {
    return testMessage(fields);
  }

  private unhandled<T>(state: Entry['state'], topic: TopicFilter<unknown>): UnhandledMessage<T>[] {
    return this.memory.queue.entries
      .filter((entry) => entry.state === state && entry.writtenBy.committed)
      .filter((entry) => matches(topic, entry.message.topic))
      .map((entry) => viewUnhandled(entry));
  }
}

function matches(filter: TopicFilter<unknown>, topic: string): boolean {
  return filter === undefined || topicName(filter) === topic;
}
