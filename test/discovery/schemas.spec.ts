import * as v from 'valibot';
import { z } from 'zod';
import {
  defineTopic,
  InvalidMessageError,
  type OutboxMessage,
  OutboxSubscriber,
} from '../../lib/index.js';
import { start } from './start.js';

const order = z.object({ id: z.number(), at: z.iso.datetime().transform((at) => new Date(at)) });
const placed = defineTopic('order.placed', order);
const at = '2030-01-31T09:00:00.000Z';

let seen: unknown[];
beforeEach(() => {
  seen = [];
});

describe('a typed topic', () => {
  it('serves wherever its name does, and its Date arrives as a string', async () => {
    const due = defineTopic<{ at: Date }>('invoice.due');
    class Subscriber {
      @OutboxSubscriber(due, { name: 'due' })
      handle(payload: { at: string }, { topic }: OutboxMessage) {
        seen.push([topic, payload]);
      }
    }
    const app = await start({ providers: [Subscriber] });
    const payload = { at: new Date(at) };
    await app.outbox.transaction(async (tx) => {
      await app.outbox.publish(due, payload, { tx, dedupeId: 'gone' });
      expect(await app.outbox.cancel(due, 'gone', { tx })).toBe(true);
      await app.outbox.publishMany([{ topic: due, payload }], { tx });
    });
    await app.handled(1);
    expect(seen).toEqual([['invoice.due', { at }]]);
  });

  it('refuses a payload at publish, and leaves the transaction usable', async () => {
    class Subscriber {
      @OutboxSubscriber(placed, { name: 'orders' })
      handle(payload: { id: number; at: Date }) {
        seen.push(payload);
      }
    }
    const app = await start({ providers: [Subscriber] });
    await app.outbox.transaction(async (tx) => {
      await expect(app.outbox.publish(placed, { id: 1, at: 'soon' }, { tx })).rejects.toThrow(
        InvalidMessageError,
      );
      await app.outbox.publish(placed, { id: 2, at }, { tx });
    });
    await app.handled(1);
    expect(seen).toEqual([{ id: 2, at: new Date(at) }]);
  });

  it('checks each message of a subscriber with the schema of its own topic', async () => {
    const counted = defineTopic('counted', z.coerce.number());
    class Subscriber {
      @OutboxSubscriber([placed, counted, 'free'], { name: 'mixed' })
      handle(payload: unknown) {
        seen.push(payload);
      }
    }
    const app = await start({ providers: [Subscriber] });
    await app.publish('counted', '7', { key: 'k' });
    await app.publish('free', '7', { key: 'k' });
    await app.publish('order.placed', '7');
    await app.handled(2);
    expect(await app.deadLetter()).toMatchObject({ topic: 'order.placed', reason: 'invalid' });
    expect(seen).toEqual([7, '7']);
  });
});

describe("a subscriber's schema", () => {
  it('retries an invalid payload, then dead-letters it with the issues, and logs no value', async () => {
    const schema = v.objectAsync({ card: v.number(), id: v.string() });
    class Subscriber {
      @OutboxSubscriber('job', { name: 'strict', schema, retry: { attempts: 3 } })
      handle(payload: unknown) {
        seen.push(payload);
      }
    }
    const app = await start({ providers: [Subscriber] });
    await app.publish('job', { card: 's3cret' });
    const letter = await app.deadLetter();
    expect(letter).toMatchObject({ reason: 'invalid', attempts: 3, payload: { card: 's3cret' } });
    expect(JSON.stringify(letter.errors)).toMatch(/card.*Expected number.*\bid\b/);
    await app.close();
    expect(JSON.stringify(app.logs)).not.toContain('s3cret');
    expect(seen).toEqual([]);
  });

  it("replaces the topic's, and its output goes to the handler", async () => {
    class Subscriber {
      @OutboxSubscriber(placed, { name: 'ids', schema: z.object({ id: z.coerce.string() }) })
      handle(payload: { id: string }) {
        seen.push(payload);
      }
    }
    const app = await start({ providers: [Subscriber] });
    await app.publish('order.placed', { id: 1 });
    await app.handled(1);
    expect(seen).toEqual([{ id: '1' }]);
  });

  it('keeps an invalid item out of a batch, whose other items are handled', async () => {
    class Subscriber {
      @OutboxSubscriber('n', { name: 'batches', schema: z.number(), batch: { size: 10 } })
      handle(numbers: number[], messages: OutboxMessage[]) {
        seen.push(...numbers.map((n, index) => [n, messages[index]!.correlationId]));
      }
    }
    const app = await start({ providers: [Subscriber] });
    await app.outbox.publishMany(
      [1, 'two', 3].map((payload) => ({ topic: 'n', payload, correlationId: `c${payload}` })),
      { standalone: true },
    );
    await app.handled(2);
    expect(await app.deadLetter()).toMatchObject({ payload: 'two', reason: 'invalid' });
    expect(seen).toEqual([
      [1, 'c1'],
      [3, 'c3'],
    ]);
  });
});
