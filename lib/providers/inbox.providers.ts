import { Logger, type Provider } from '@nestjs/common';
import { Consumers } from '../consumers.js';
import { InboxPruner } from '../inbox/inbox-pruner.js';
import { OutboxInbox } from '../inbox/outbox-inbox.js';
import { OUTBOX_SETTINGS, type OutboxSettings } from '../options/module-options.js';
import { Database } from '../postgres/database.js';
import { Transactions } from '../publishing/transactions/transactions.js';

function createInbox(
  { schema }: OutboxSettings,
  transactions: Transactions,
  database: Database,
  consumers: Consumers,
): OutboxInbox {
  const pruner = new InboxPruner(database, schema, (error) =>
    new Logger('Outbox').warn(`Expired inbox entries stay until the next try: ${String(error)}`),
  );
  consumers.add({ start: async () => {}, stop: async () => pruner.stop() });
  return new OutboxInbox(schema, transactions, () => pruner.pruneIfDue());
}

export const inboxProviders: Provider[] = [
  {
    provide: OutboxInbox,
    inject: [OUTBOX_SETTINGS, Transactions, Database, Consumers],
    useFactory: createInbox,
  },
];
