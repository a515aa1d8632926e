import { applyDecorators } from '@nestjs/common';
import { z } from 'zod';
import {
  defineTopic,
  type Delivered,
  type OutboxMessage,
  OutboxSubscriber,
  type OutboxSubscriberOptions,
} from '../../../lib/index.js';
import { type Order, placed, priced, scanned } from './topics.js';

const name = 'subscription';
const batch = { size: 10 };
declare const options: OutboxSubscriberOptions;

export class Accepted {
  @OutboxSubscriber(placed, { name })
  async single(_order: Delivered<Order>, _message: OutboxMessage) {}

  @OutboxSubscriber(placed, { name })
  dateIsText(_order: { placedAt: string }) {}

  @OutboxSubscriber(placed, { name })
  noParameters() {}

  @OutboxSubscriber(placed, { name, batch })
  batch(_orders: Delivered<Order>[], _messages: OutboxMessage[]) {}

  @OutboxSubscriber(priced, { name })
  schemaOutput(_price: { cents: number }) {}

  @OutboxSubscriber(placed, { name, schema: z.object({ placedAt: z.coerce.date() }) })
  ownSchema(_order: { placedAt: Date }) {}

  @OutboxSubscriber([placed, scanned], { name })
  several(_payload: Delivered<Order> | Buffer) {}

  @OutboxSubscriber('text', { name })
  @OutboxSubscriber(['one', 'two'], { name, batch })
  @OutboxSubscriber(['one', placed], options)
  @OutboxSubscriber(defineTopic('untyped'), { name })
  @applyDecorators(OutboxSubscriber('text', { name }))
  anyHandler(_order: Order, _other: number) {}
}

export class Refused {
  // @ts-expect-error Another type.
  @OutboxSubscriber(placed, { name })
  wrong(_order: { id: string }) {}

  // @ts-expect-error A Date arrives as a string.
  @OutboxSubscriber(placed, { name })
  date(_order: Order) {}

  // @ts-expect-error It needs more than is published.
  @OutboxSubscriber(placed, { name })
  narrower(_order: Delivered<Order> & { total: number }) {}

  // @ts-expect-error A batch is an array.
  @OutboxSubscriber(placed, { name, batch })
  singleForBatch(_order: Delivered<Order>) {}

  // @ts-expect-error So are its messages.
  @OutboxSubscriber(placed, { name, batch })
  oneMessageForBatch(_orders: Delivered<Order>[], _message: OutboxMessage) {}

  // @ts-expect-error A Date arrives as a string in a batch too.
  @OutboxSubscriber(placed, { name, batch })
  batchOfDates(_orders: Order[]) {}

  // @ts-expect-error No batch was asked for.
  @OutboxSubscriber(placed, { name })
  batchForSingle(_orders: Delivered<Order>[]) {}

  // @ts-expect-error It handles only one of its topics.
  @OutboxSubscriber([placed, scanned], { name })
  oneOfSeveral(_payload: Buffer) {}

  // @ts-expect-error Handlers get the schema's output, not its input.
  @OutboxSubscriber(priced, { name })
  schemaInput(_price: { cents: string }) {}

  // @ts-expect-error The subscriber's schema gives a number.
  @OutboxSubscriber('text', { name, schema: z.number() })
  ownSchema(_text: string) {}

  // @ts-expect-error The option is misspelled.
  @OutboxSubscriber('text', { name, concurency: 1 })
  unknownOption() {}
}

type Json = string | number | boolean | null | Json[] | { [key: string]: Json };
type Sku = string & { readonly brand: 'sku' };

declare class Cart {
  sku: Sku;
  lines: readonly { at: Date | null }[];
  pair: [Date, number];
  extra: Json;
  total(): number;
}

declare const cart: Delivered<Cart>;
cart satisfies { sku: Sku; lines: { at: string | null }[]; pair: [string, number]; extra: Json };
// @ts-expect-error Methods do not travel.
cart.total();
