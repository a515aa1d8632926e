import {
  type DynamicModule,
  type FactoryProvider,
  Global,
  Inject,
  Module,
  type ModuleMetadata,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type Provider,
  type Type,
} from '@nestjs/common';
import { DiscoveryModule, ModulesContainer } from '@nestjs/core';
import { Consumers } from './consumers.js';
import { Subscribers } from './delivery/subscribers.js';
import { InvalidOptionsError } from './errors.js';
import { OutboxEvents } from './events/outbox-events.js';
import { OutboxHooks } from './hooks.js';
import {
  OUTBOX_SETTINGS,
  type OutboxModuleOptions,
  type OutboxSettings,
  resolveModuleOptions,
} from './options/module-options.js';
import { Database } from './postgres/database.js';
import { changeExports, changeProviders } from './providers/change.providers.js';
import { inboxProviders } from './providers/inbox.providers.js';
import { operationExports, operationProviders } from './providers/operation.providers.js';
import { postgresProviders, sharedProviders } from './providers/outbox.providers.js';
import { OutboxService } from './publishing/outbox.service.js';
import { Transactions } from './publishing/transactions/transactions.js';

export interface OutboxOptionsFactory {
  createOutboxOptions(): OutboxModuleOptions | Promise<OutboxModuleOptions>;
}

/** Give one of `useFactory`, `useClass` and `useExisting`. */
export interface OutboxModuleAsyncOptions extends Pick<ModuleMetadata, 'imports'> {
  useFactory?: (...injected: never[]) => OutboxModuleOptions | Promise<OutboxModuleOptions>;
  inject?: FactoryProvider['inject'];
  useClass?: Type<OutboxOptionsFactory>;
  useExisting?: Type<OutboxOptionsFactory>;
}

/** Apart from the rest, so that a test which overrides `OutboxModule` keeps the app's options. */
@Module({})
class OutboxOptionsModule {}

/** Global, so Nest ends it last: publishing works until the rest of the app is down. */
@Global()
@Module({
  imports: [DiscoveryModule],
  providers: [
    ...sharedProviders,
    ...postgresProviders,
    ...inboxProviders,
    ...changeProviders,
    ...operationProviders,
  ],
  exports: [
    Database,
    Transactions,
    Consumers,
    Subscribers,
    OutboxEvents,
    OutboxHooks,
    OutboxService,
    ...inboxProviders,
    ...changeExports,
    ...operationExports,
  ],
})
class OutboxCoreModule implements OnApplicationShutdown {
  constructor(@Inject(Database) private readonly database: Database) {}

  onApplicationShutdown(): Promise<void> {
    return this.database.close();
  }
}

/** Import it once, with `forRoot` or `forRootAsync`. Its providers are then injectable everywhere. */
@Module({ imports: [OutboxCoreModule] })
export class OutboxModule implements OnApplicationBootstrap, OnModuleDestroy {
  static forRoot(options: OutboxModuleOptions): DynamicModule {
    return OutboxModule.forRootAsync({ useFactory: () => options });
  }

  static forRootAsync(options: OutboxModuleAsyncOptions): DynamicModule {
    return {
      module: OutboxOptionsModule,
      global: true,
      imports: [OutboxModule, ...(options.imports ?? [])],
      providers: settingsProviders(options),
      exports: [OUTBOX_SETTINGS],
    };
  }

  /** @internal */
  constructor(
    @Inject(Consumers) private readonly consumers: Consumers,
    @Inject(Database) private readonly database: Database,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    // Nest starts modules from the farthest to the root, and ends them the other way round. Nearer
    // than the root, handlers start after every provider is ready and finish before any is closed.
    for (const module of modules.values()) {
      if (module.metatype === OutboxModule) module.distance = -1;
    }
  }

  async onApplicationBootstrap(): Promise<void> {
    try {
      await this.consumers.start();
    } catch (error) {
      // Nest does not shut down an app that failed to start.
      await this.consumers.drain();
      await this.database.close();
      throw error;
    }
  }

  onModuleDestroy(): Promise<void> {
    return this.consumers.drain();
  }
}

function settingsProviders({
  useFactory,
  inject,
  useClass,
  useExisting,
}: OutboxModuleAsyncOptions): Provider[] {
  const factoryClass = useClass ?? useExisting;
  if ([useFactory, useClass, useExisting].filter(Boolean).length !== 1) {
    throw new InvalidOptionsError(
      'OutboxModule.forRootAsync: give one of "useFactory", "useClass" and "useExisting"',
    );
  }
  const create = useFactory ?? ((factory: OutboxOptionsFactory) => factory.createOutboxOptions());
  return [
    ...(useClass ? [useClass] : []),
    {
      provide: OUTBOX_SETTINGS,
      inject: factoryClass ? [factoryClass] : inject,
      useFactory: async (...injected: [never]): Promise<OutboxSettings> =>
        resolveModuleOptions(await create(...injected)),
    },
  ];
}
