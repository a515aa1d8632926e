import { Controller, Injectable, Module, type Provider } from '@nestjs/common';
import { InvalidOptionsError, type OutboxMessage, OutboxSubscriber } from '../../lib/index.js';
import { start } from './start.js';

@Injectable()
class Receipts {
  readonly sent: unknown[] = [];

  @OutboxSubscriber('order.placed', { name: 'receipts' })
  send(order: unknown) {
    this.sent.push(order);
  }
}

describe('a subscriber is found', () => {
  it.each<[string, () => Provider]>([
    ['useClass', () => ({ provide: 'host', useClass: Receipts })],
    ['useValue', () => ({ provide: 'host', useValue: new Receipts() })],
    ['useFactory', () => ({ provide: 'host', useFactory: async () => new Receipts() })],
    ['a subclass', () => ({ provide: 'host', useClass: class extends Receipts {} })],
  ])('on a provider made by %s', async (_, provider) => {
    const app = await start({ providers: [provider()] });
    await app.publish('order.placed', 1);
    await app.handled(1);
    expect(app.get<Receipts>('host').sent).toEqual([1]);
  });

  it('on a controller', async () => {
    @Controller()
    class ReceiptsController extends Receipts {}
    const app = await start({ controllers: [ReceiptsController] });
    await app.publish('order.placed', 1);
    await app.handled(1);
    expect(app.get(ReceiptsController).sent).toEqual([1]);
  });

  it('once, however many tokens lead to its instance', async () => {
    const app = await start({
      providers: [
        { provide: 'alias', useExisting: Receipts },
        Receipts,
        { provide: 'again', inject: [Receipts], useFactory: (receipts: Receipts) => receipts },
      ],
    });
    await app.publish('order.placed', 1);
    await app.handled(1);
    await app.close();
    expect(app.get(Receipts).sent).toEqual([1]);
  });

  it('among providers that are null, primitives, bare objects or proxies that throw', async () => {
    const getPrototypeOf = () => {
      throw new Error('Only available in a request');
    };
    let touchy = {};
    const proxy = new Proxy({}, new Proxy({}, { get: (_, trap) => Reflect.get(touchy, trap) }));
    const values = [null, undefined, 0, 'text', Object.create(null), proxy];
    const app = await start({
      providers: [...values.map((useValue, i) => ({ provide: `value${i}`, useValue })), Receipts],
      configure: () => (touchy = { getPrototypeOf }),
    });
    await app.publish('order.placed', 1);
    await app.handled(1);
    expect(app.get(Receipts).sent).toEqual([1]);
  });

  it('under a decorator that replaces the method', async () => {
    const Doubled: MethodDecorator = (_target, _name, descriptor: PropertyDescriptor) => {
      const original = descriptor.value;
      descriptor.value = function (this: unknown, n: number) {
        return original.call(this, n * 2);
      };
    };
    const seen: number[] = [];
    class Wrapped {
      @Doubled
      @OutboxSubscriber('n', { name: 'wrapped' })
      handle(n: number) {
        seen.push(n);
      }
    }
    const app = await start({ providers: [Wrapped] });
    await app.publish('n', 21);
    await app.handled(1);
    expect(seen).toEqual([42]);
  });

  it('for each decorator on one method, and each of its topics', async () => {
    const seen: string[] = [];
    class Audit {
      @OutboxSubscriber(['a', 'b'], { name: 'first' })
      @OutboxSubscriber('b', { name: 'second' })
      record(_: unknown, { subscription, topic }: OutboxMessage) {
        seen.push(`${subscription}:${topic}`);
      }
    }
    const app = await start({ providers: [Audit] });
    await app.publish('a', 1);
    await app.publish('b', 1);
    await app.handled(3);
    expect(seen.sort()).toEqual(['first:a', 'first:b', 'second:b']);
  });

  it("on an override, whose own decorator replaces its parent's", async () => {
    class Plain extends Receipts {
      override send(order: unknown) {
        super.send({ plain: order });
      }
    }
    class Renamed extends Receipts {
      @OutboxSubscriber('order.placed', { name: 'renamed' })
      override send(order: unknown) {
        super.send({ renamed: order });
      }
    }
    const app = await start({ providers: [Plain, Renamed] });
    await app.publish('order.placed', 1);
    await app.handled(2);
    expect(app.get(Plain).sent).toEqual([{ plain: 1 }]);
    expect(app.get(Renamed).sent).toEqual([{ renamed: 1 }]);
  });
});

describe('start-up stops', () => {
  it('when two methods have one subscription name', async () => {
    class Invoices {
      @OutboxSubscriber('invoice.due', { name: 'receipts' })
      issue() {}
    }
    await expect(start({ providers: [Receipts, Invoices] })).rejects.toThrow(
      /"receipts".*Receipts\.send in TestAppModule and Invoices\.issue in TestAppModule/,
    );
  });

  it('when two modules each make an instance of one subscriber', async () => {
    @Module({ providers: [Receipts] })
    class MailModule {}
    await expect(start({ imports: [MailModule], providers: [Receipts] })).rejects.toThrow(
      /Receipts\.send in MailModule.*provide the class only once/,
    );
  });

  it('when the decorator is on a static method', () => {
    expect(() => {
      class Static {
        @OutboxSubscriber('a', { name: 'static' })
        static handle() {}
      }
      return Static;
    }).toThrow(InvalidOptionsError);
  });
});
