import { Test, type TestingModule } from '@nestjs/testing';
import { OutboxTestingModule } from 'nestjs-pg-outbox/testing';
import { ProductSearch } from './product-search.js';
import { SearchIndex } from './search-index.js';

describe('ProductSearch', () => {
  const table = 'sample_shop.products';
  let names: Map<string, string>;
  let module: TestingModule;
  let outbox: OutboxTestingModule;

  beforeEach(async () => {
    names = new Map([['mug', 'Mug']]);
    const index: Partial<SearchIndex> = {
      put: async (listings) => listings.forEach(({ sku, name }) => names.set(sku, name)),
      remove: async (sku) => void names.delete(sku),
      clear: async () => names.clear(),
    };
    module = await Test.createTestingModule({
      imports: [OutboxTestingModule],
      providers: [ProductSearch, { provide: SearchIndex, useValue: index }],
    }).compile();
    await module.init();
    outbox = module.get(OutboxTestingModule);
  });

  afterEach(() => module.close());

  it('follows inserts, changes of key and deletes', async () => {
    await outbox.feedChanges(
      { op: 'insert', table, key: { sku: 'pot' }, row: { sku: 'pot', name: 'Pot' } },
      {
        op: 'update',
        table,
        key: { sku: 'teapot' },
        oldKey: { sku: 'pot' },
        row: { sku: 'teapot', name: 'Teapot' },
      },
      { op: 'delete', table, key: { sku: 'mug' } },
    );

    expect([...names]).toEqual([['teapot', 'Teapot']]);
  });

  it('forgets what a snapshot lacks', async () => {
    await outbox.feedSnapshot({ [table]: [{ sku: 'kettle', name: 'Kettle' }] });

    expect([...names]).toEqual([['kettle', 'Kettle']]);
  });
});
