import type { Provider } from '@nestjs/common';
import { ChangeStream } from '../changes/change-stream.js';
import { StreamContext } from '../changes/stream-context.js';
import { Consumers } from '../consumers.js';
import { ChangeExplorer } from '../discovery/change-explorer.js';
import { OutboxEvents } from '../events/outbox-events.js';
import { OUTBOX_SETTINGS, type OutboxSettings } from '../options/module-options.js';
import { Database } from '../postgres/database.js';
import { Transactions } from '../publishing/transactions/transactions.js';

export const changeProviders: Provider[] = [
  ChangeExplorer,
  {
    provide: ChangeStream,
    inject: [OUTBOX_SETTINGS, Database, Transactions, OutboxEvents, Consumers, ChangeExplorer],
    useFactory: (
      settings: OutboxSettings,
      database: Database,
      transactions: Transactions,
      events: OutboxEvents,
      consumers: Consumers,
      explorer: ChangeExplorer,
    ): ChangeStream => {
      const context =
        settings.changes &&
        new StreamContext(settings.changes, settings, database, transactions, (event) =>
          events.emit(event),
        );
      const stream = new ChangeStream(settings, context);
      consumers.add(stream.consumer(() => explorer.explore()));
      return stream;
    },
  },
];

export const changeExports = [ChangeStream];
