import { firstValueFrom } from 'rxjs';
import type { ChangeEvent } from '../events/change.events.js';
import type { ChangeStreamSettings } from '../options/change-options.js';
import type { OutboxSettings } from '../options/module-options.js';
import type { Database } from '../postgres/database.js';
import type { Sql } from '../postgres/sql.js';
import type { Transactions } from '../publishing/transactions/transactions.js';
import { MemberStatements } from '../store/changes/members.js';
import { StreamStatements } from '../store/changes/streams.js';

type WithoutStream<Event> = Event extends unknown ? Omit<Event, 'stream'> : never;

/** What every part of one change stream works with. */
export class StreamContext {
  readonly name: string;
  readonly members: MemberStatements;
  readonly stream: StreamStatements;
  /** The pace of heartbeats, checkpoints and a standby's look at the reader's lock. */
  readonly tickMs: number;

  constructor(
    readonly options: ChangeStreamSettings,
    readonly settings: OutboxSettings,
    readonly database: Database,
    readonly transactions: Transactions,
    private readonly publish: (event: ChangeEvent) => void,
  ) {
    this.name = options.name;
    this.members = new MemberStatements(settings.schema, options.name);
    this.stream = new StreamStatements(settings.schema, options.name);
    this.tickMs = Math.min(1000, settings.pollInterval, options.takeoverTimeout / 4);
  }

  emit(event: WithoutStream<ChangeEvent>): void {
    this.publish({ ...event, stream: this.name });
  }

  /** Runs the statements in one transaction on a shared connection, and gives the last one's rows. */
  async run<Row>(...statements: Sql[]): Promise<Row[]> {
    return (await firstValueFrom(this.database.batch([statements]))).at(-1) as Row[];
  }
}
