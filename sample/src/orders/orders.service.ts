import { randomUUID } from 'node:crypto';
import { ConflictException, Injectable } from '@nestjs/common';
import { type OutboxMessage, OutboxService, OutboxSubscriber } from 'nestjs-pg-outbox';
import { type NewOrder, type Order, orderPlaced } from './order.js';
import { OrdersRepository } from './orders.repository.js';

@Injectable()
export class OrdersService {
  constructor(
    private readonly outbox: OutboxService,
    private readonly orders: OrdersRepository,
  ) {}

  place(request: NewOrder): Promise<Order> {
    const order = { id: randomUUID(), ...request };
    return this.outbox.transaction(async (tx) => {
      await this.orders.insert(tx, order);
      await this.outbox.publish(orderPlaced, order, { tx, correlationId: order.id });
      // The message is published already, and this throw takes it back along with the order.
      if (!(await this.orders.takeStock(tx, order))) {
        throw new ConflictException(`Not enough "${order.sku}" in stock`);
      }
      return order;
    });
  }

  /** The shipment and the acknowledgement commit together, so no crash can ship an order twice. */
  @OutboxSubscriber(orderPlaced, { name: 'ship-order' })
  async ship(order: Order, message: OutboxMessage): Promise<void> {
    await this.outbox.transaction(async (tx) => {
      await this.orders.addShipment(tx, order);
      await message.complete(tx);
    });
  }
}
