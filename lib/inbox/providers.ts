import type { Provider } from '@nestjs/common';
import { OUTBOX_SETTINGS, type OutboxSettings } from '../options/module-options.js';
import { Transactions } from '../publishing/transactions/transactions.js';
import { OutboxInbox } from './outbox-inbox.js';

export const inboxProviders: Provider[] = [
  {
    provide: OutboxInbox,
    inject: [OUTBOX_SETTINGS, Transactions],
    useFactory: (settings: OutboxSettings, transactions: Transactions): OutboxInbox =>
      new OutboxInbox(settings.schema, transactions, () => {}),
  },
];
