import { ConflictException } from '@nestjs/common';
import { Test, type TestingModule } from '@nestjs/testing';
import { OutboxTestingModule } from 'nestjs-pg-outbox/testing';
import { type Order, orderPlaced } from './order.js';
import { OrdersRepository } from './orders.repository.js';
import { OrdersService } from './orders.service.js';

describe('OrdersService', () => {
  const request = { sku: 'mug', quantity: 2, email: 'buyer@shop.example' };
  let shipped: string[];
  let module: TestingModule;
  let outbox: OutboxTestingModule;

  beforeEach(async () => {
    shipped = [];
    const repository: Partial<OrdersRepository> = {
      insert: async () => {},
      takeStock: async (_tx, order: Order) => order.quantity <= 10,
      addShipment: async (_tx, order: Order) => void shipped.push(order.id),
    };
    module = await Test.createTestingModule({
      imports: [OutboxTestingModule],
      providers: [OrdersService, { provide: OrdersRepository, useValue: repository }],
    }).compile();
    await module.init();
    outbox = module.get(OutboxTestingModule);
  });

  afterEach(() => module.close());

  it('announces an order, and ships it when the message is delivered', async () => {
    const order = await module.get(OrdersService).place(request);
    expect(outbox.published(orderPlaced)).toMatchObject([{ payload: order }]);
    expect(shipped).toEqual([]);

    await outbox.flush();

    expect(shipped).toEqual([order.id]);
    expect(outbox.pending()).toEqual([]);
  });

  it('announces nothing when the stock is short', async () => {
    const placed = module.get(OrdersService).place({ ...request, quantity: 11 });

    await expect(placed).rejects.toThrow(ConflictException);
    expect(outbox.published(orderPlaced)).toEqual([]);
  });
});
