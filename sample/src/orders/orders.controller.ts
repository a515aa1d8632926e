import { Body, Controller, Get, Post } from '@nestjs/common';
import { SchemaPipe } from '../schema.pipe.js';
import { type NewOrder, newOrderSchema, type Order } from './order.js';
import { OrdersRepository, type TrackedOrder } from './orders.repository.js';
import { OrdersService } from './orders.service.js';

@Controller('orders')
export class OrdersController {
  constructor(
    private readonly service: OrdersService,
    private readonly orders: OrdersRepository,
  ) {}

  @Post()
  place(@Body(new SchemaPipe(newOrderSchema)) request: NewOrder): Promise<Order> {
    return this.service.place(request);
  }

  @Get()
  list(): Promise<TrackedOrder[]> {
    return this.orders.list();
  }
}
