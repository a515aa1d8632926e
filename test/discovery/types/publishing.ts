import type { OutboxService } from '../../../lib/index.js';
import { checked, type Order, placed, priced, scanned } from './topics.js';

declare const outbox: OutboxService;
declare const order: Order;
const tx = {};

await outbox.publish(placed, order, { tx });
await outbox.publish(checked, order, { tx });
await outbox.publish(priced, { cents: '1' }, { tx });
await outbox.publish('anything', { goes: true }, { tx });
await outbox.cancel(placed, 'id', { tx });

// @ts-expect-error A field is missing.
await outbox.publish(placed, { id: 1 }, { tx });
// @ts-expect-error A wider payload does not widen the topic.
await outbox.publish(placed, order as Order | null, { tx });
// @ts-expect-error A field is misspelled.
await outbox.publish(placed, { ...order, notes: 'x' }, { tx });
// @ts-expect-error Publishers give the schema's input, not its output.
await outbox.publish(priced, { cents: 1 }, { tx });

await outbox.publishMany(
  [
    { topic: placed, payload: order, key: 'k' },
    { topic: scanned, payload: Buffer.alloc(1) },
    { topic: 'anything', payload: 1 },
  ],
  { tx },
);
const good = [order].map((payload) => ({ topic: placed, payload }));
await outbox.publishMany(good, { tx });
await outbox.publishMany([...good, { topic: 'anything', payload: 1 }], { tx });

await outbox.publishMany(
  [
    { topic: placed, payload: order },
    // @ts-expect-error It fits the other topic only.
    { topic: scanned, payload: order },
  ],
  { tx },
);
const bad = [1].map((id) => ({ topic: placed, payload: { id } }));
// @ts-expect-error A field is missing in each.
await outbox.publishMany(bad, { tx });
