import type { Provider, Type } from '@nestjs/common';
import { OUTBOX_SETTINGS, type OutboxSettings } from '../options/module-options.js';
import { Database } from '../postgres/database.js';
import { OutboxAdmin } from './admin/outbox-admin.js';

export const operationProviders: Provider[] = [
  {
    provide: OutboxAdmin,
    inject: [Database, OUTBOX_SETTINGS],
    useFactory: (database: Database, settings: OutboxSettings): OutboxAdmin =>
      new OutboxAdmin(database, settings.schema),
  },
];

export const operationExports: Type[] = [OutboxAdmin];
