import { type DynamicModule, Inject, Module, Optional } from '@nestjs/common';
import { InvalidOptionsError } from '../../errors.js';
import { OUTBOX_SETTINGS, type OutboxSettings } from '../../options/module-options.js';
import { Database } from '../../postgres/database.js';
import { OutboxAdmin } from '../admin/outbox-admin.js';
import { commandLine } from '../text/command-line.js';
import { type OutboxDashboardOptions, resolveDashboardOptions } from './dashboard-options.js';
import { createController } from './dashboard.controller.js';
import { Dashboard } from './dashboard.js';
import { StatsHistory } from './stats-history.js';

/** Serves one page that shows the outbox and mends it. Import it beside `OutboxModule`. */
@Module({})
export class OutboxDashboardModule {
  static forRoot(options: OutboxDashboardOptions): DynamicModule {
    const settings = resolveDashboardOptions(options);
    return {
      module: OutboxDashboardModule,
      imports: settings.imports,
      controllers: [createController(settings)],
      providers: [
        {
          provide: StatsHistory,
          inject: [OutboxAdmin],
          useFactory: (admin: OutboxAdmin): StatsHistory => new StatsHistory(admin),
        },
        {
          provide: Dashboard,
          inject: [OutboxAdmin, Database, StatsHistory, OUTBOX_SETTINGS],
          useFactory: (
            admin: OutboxAdmin,
            database: Database,
            history: StatsHistory,
            { schema }: OutboxSettings,
          ): Dashboard =>
            new Dashboard(admin, database, history, {
              readOnly: settings.readOnly,
              commandLine: commandLine(schema),
            }),
        },
      ],
    };
  }

  /** @internal */
  constructor(@Optional() @Inject(Dashboard) dashboard: Dashboard | undefined) {
    if (!dashboard)
      throw new InvalidOptionsError(
        'Import OutboxDashboardModule.forRoot({ guards }), not the bare module',
      );
  }
}
