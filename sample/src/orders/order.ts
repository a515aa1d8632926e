import { defineTopic } from 'nestjs-pg-outbox';
import { z } from 'zod';

export const newOrderSchema = z.object({
  sku: z.string().min(1),
  quantity: z.int32().positive().default(1),
  email: z.email(),
});
const orderSchema = newOrderSchema.extend({ id: z.uuid() });

export type NewOrder = z.infer<typeof newOrderSchema>;
export type Order = z.infer<typeof orderSchema>;

export const orderPlaced = defineTopic('order.placed', orderSchema);
