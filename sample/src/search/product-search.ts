import {
  type Change,
  type ChangeHandler,
  ChangeSubscriber,
  type SnapshotPage,
} from 'nestjs-pg-outbox';
import { type Listing, SearchIndex } from './search-index.js';

/** Keeps the index equal to the table. A change may come twice, which does the index no harm. */
@ChangeSubscriber({
  name: 'product-search',
  tables: [{ name: 'sample_shop.products', columns: ['sku', 'name'] }],
})
export class ProductSearch implements ChangeHandler<Listing> {
  constructor(private readonly index: SearchIndex) {}

  /** Called at the first start, and whenever changes may have been missed. */
  async rebuild(snapshot: AsyncIterable<SnapshotPage<Listing>>): Promise<void> {
    await this.index.clear();
    for await (const { rows } of snapshot) await this.index.put(rows);
  }

  async apply(changes: Change<Listing>[]): Promise<void> {
    for (const change of changes) {
      if (change.op === 'truncate') await this.index.clear();
      const gone = change.op === 'delete' ? change.key : change.oldKey;
      if (gone) await this.index.remove(gone.sku as string);
      if (change.row) await this.index.put([change.row]);
    }
  }
}
