import { Injectable } from '@nestjs/common';
import { type ClientBase, Pool } from 'pg';
import type { Order } from './order.js';

export type TrackedOrder = Order & { shipments: number };

@Injectable()
export class OrdersRepository {
  constructor(private readonly pool: Pool) {}

  async insert(tx: ClientBase, { id, sku, quantity, email }: Order): Promise<void> {
    await tx.query('insert into sample_shop.orders values ($1, $2, $3, $4)', [
      id,
      sku,
      quantity,
      email,
    ]);
  }

  /** Whether there was enough. */
  async takeStock(tx: ClientBase, { sku, quantity }: Order): Promise<boolean> {
    const { rowCount } = await tx.query(
      'update sample_shop.products set stock = stock - $2 where sku = $1 and stock >= $2',
      [sku, quantity],
    );
    return rowCount === 1;
  }

  async addShipment(tx: ClientBase, { id }: Order): Promise<void> {
    await tx.query('insert into sample_shop.shipments (order_id) values ($1)', [id]);
  }

  async list(): Promise<TrackedOrder[]> {
    const { rows } = await this.pool.query<TrackedOrder>(`
      select o.*, (select count(*)::int from sample_shop.shipments where order_id = o.id) as shipments
      from sample_shop.orders o`);
    return rows;
  }
}
