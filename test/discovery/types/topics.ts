import { z } from 'zod';
import { defineTopic } from '../../../lib/index.js';

export interface Order {
  id: number;
  placedAt: Date;
  note?: string;
}

export const placed = defineTopic<Order>('order.placed');
export const scanned = defineTopic<Buffer>('scanned');
export const priced = defineTopic('priced', z.object({ cents: z.string().transform(Number) }));

export const checked = defineTopic<Order>(
  'order.checked',
  z.object({ id: z.number(), placedAt: z.string() }),
);

// @ts-expect-error Handlers would be promised a string and get a Date.
defineTopic<Order>('order.revived', z.object({ id: z.number(), placedAt: z.coerce.date() }));
