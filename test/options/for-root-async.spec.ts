import { type DynamicModule, Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { OutboxModule, OutboxService, OutboxSubscriber } from '../../lib/index.js';
import { createDatabase, onCleanup, until } from '../support/index.js';

let url: string;
beforeEach(async () => {
  ({ url } = await createDatabase());
});

@Injectable()
class Config {
  async createOutboxOptions() {
    return { connectionString: url, maxPayloadBytes: 10 };
  }
}

@Module({ providers: [Config], exports: [Config] })
class ConfigModule {}

@Injectable()
class Orders {
  readonly seen: unknown[] = [];

  constructor(readonly outbox: OutboxService) {}

  @OutboxSubscriber('job', { name: 'orders' })
  handle(payload: unknown) {
    this.seen.push(payload);
  }
}

@Module({ providers: [Orders] })
class OrdersModule {}

async function startWith(outbox: DynamicModule) {
  const module = await Test.createTestingModule({ imports: [outbox, OrdersModule] }).compile();
  onCleanup(() => module.close());
  return (await module.init()).get(Orders);
}

describe('OutboxModule.forRootAsync', () => {
  const imports = [ConfigModule];
  const useFactory = (config: Config) => config.createOutboxOptions();

  it.each([
    ['useFactory', { imports, inject: [Config], useFactory }],
    ['useClass', { useClass: Config }],
    ['useExisting', { imports, useExisting: Config }],
  ])('takes its options from %s, and serves modules that do not import it', async (_, options) => {
    const { outbox, seen } = await startWith(OutboxModule.forRootAsync(options));
    const publish = (payload: string) => outbox.publish('job', payload, { standalone: true });
    await expect(publish('over ten bytes')).rejects.toThrow('maxPayloadBytes (10 bytes)');
    await publish('short');
    await until(() => seen.length > 0);
    expect(seen).toEqual(['short']);
  });

  it.each<[object, string]>([
    [{ connectionString: undefined }, '"connectionString" or "connection" is required'],
    [{ pollIntervall: 1 }, '"pollIntervall" is unknown'],
  ])('stops start-up when its factory gives %p', async (options, reason) => {
    const outbox = OutboxModule.forRootAsync({
      useFactory: () => ({ connectionString: url, ...options }),
    });
    await expect(startWith(outbox)).rejects.toThrow(reason);
  });

  it('says so when it is given no source of options', () => {
    expect(() => OutboxModule.forRootAsync({})).toThrow(/useFactory.*useClass.*useExisting/);
  });
});
