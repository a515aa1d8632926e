import { AsyncLocalStorage } from 'node:async_hooks';
import {
  type ArgumentMetadata,
  Body,
  type CallHandler,
  Catch,
  Controller,
  createParamDecorator,
  type ExecutionContext,
  Inject,
  Injectable,
  ParseIntPipe,
  type Provider,
  Query,
  Scope,
  SetMetadata,
  UseFilters,
  UseGuards,
  UseInterceptors,
  UsePipes,
} from '@nestjs/common';
import { APP_FILTER, APP_GUARD, APP_INTERCEPTOR, APP_PIPE, Reflector, REQUEST } from '@nestjs/core';
import { EMPTY, finalize, NEVER, of, Subject, takeUntil, tap, throwError, timer } from 'rxjs';
import { type OutboxMessage, OutboxSubscriber, RejectMessage } from '../../lib/index.js';
import { until } from '../support/index.js';
import { start } from './start.js';

let trace: unknown[];
beforeEach(() => {
  trace = [];
});

/** Passes everything, in each of the three roles, and leaves a trace. */
const tracer = (name: string) => ({
  canActivate: () => trace.push(`${name} guard`) > 0,
  intercept(_: ExecutionContext, next: CallHandler) {
    trace.push(`${name} before`);
    return next.handle().pipe(tap((result) => trace.push(`${name} after ${result}`)));
  },
  transform: (value: string) => `${value}+${name}`,
});

/** A subscriber of `job` whose method has the given decorator. */
function subscriberWith(decorator: MethodDecorator, handle = (_payload: unknown): unknown => 0) {
  class Subscriber {
    @OutboxSubscriber('job', { name: 'enhanced' })
    @decorator
    handle(payload: unknown) {
      trace.push(payload);
      return handle(payload);
    }
  }
  return Subscriber;
}

describe('enhancers', () => {
  it('run in the order that Nest gives them in a route', async () => {
    const [outer, inner] = [tracer('class'), tracer('method')];
    @UseGuards(outer)
    @UseInterceptors(outer)
    @UsePipes(outer)
    class Subscriber {
      @UseGuards(inner)
      @UseInterceptors(inner)
      @UsePipes(inner)
      @OutboxSubscriber('job', { name: 'enhanced' })
      async handle(payload: string, message: OutboxMessage) {
        trace.push(`${payload} on ${message.topic}`);
        return of('done');
      }
    }
    const app = await start({ providers: [Subscriber] });
    await app.publish('job', 'x');
    await app.handled(1);
    expect(trace).toEqual([
      'class guard',
      'method guard',
      'class before',
      'method before',
      'x+class+method on job',
      'method after done',
      'class after done',
    ]);
  });

  it.each([Scope.DEFAULT, Scope.REQUEST])(
    "of the whole app do not run, and no filter hides a failure (guard's scope %d)",
    async (scope) => {
      @Catch()
      class CatchAll {
        catch() {
          trace.push('filter');
        }
      }
      @Controller()
      @UseFilters(CatchAll)
      class Subscriber {
        @OutboxSubscriber('job', { name: 'enhanced' })
        @UseGuards(tracer('own'))
        handle(payload: string, { attempt }: OutboxMessage) {
          trace.push(payload);
          if (attempt === 1) throw new Error('Not yet');
        }
      }
      class HttpAuthGuard {
        canActivate = () => false;
      }
      const app = await start({
        controllers: [Subscriber],
        providers: [
          { provide: APP_GUARD, useClass: HttpAuthGuard, scope },
          { provide: APP_INTERCEPTOR, useValue: tracer('global') },
          { provide: APP_PIPE, useValue: tracer('global') },
          { provide: APP_FILTER, useClass: CatchAll },
        ],
        configure: (nest) => nest.useGlobalGuards(new HttpAuthGuard()),
      });
      await app.publish('job', 'x');
      await app.handled(1);
      expect(trace).toEqual(['own guard', 'x', 'own guard', 'x']);
    },
  );

  it("that are scoped, of the whole app or of a controller's routes, are not even built", async () => {
    @Injectable({ scope: Scope.REQUEST })
    class SessionGuard {
      constructor() {
        throw new Error('No session cookie');
      }

      canActivate() {}
    }
    @Controller()
    class Subscriber extends subscriberWith(SetMetadata('any', true)) {
      @UseGuards(SessionGuard)
      route() {}
    }
    const app = await start({
      controllers: [Subscriber],
      providers: [{ provide: APP_GUARD, useClass: SessionGuard, scope: Scope.REQUEST }],
    });
    await app.publish('job', 'x');
    await app.handled(1);
    expect(trace).toEqual(['x']);
  });

  it("fail the attempt when the handler's Observable fails", async () => {
    const fail = () => throwError(() => new Error('Broken stream'));
    const app = await start({ providers: [subscriberWith(UseGuards(tracer('own')), fail)] });
    await app.publish('job', 1);
    expect(JSON.stringify((await app.deadLetter()).errors)).toContain('Broken stream');
  });
});

describe('a guard', () => {
  it.each([
    ['false', false],
    ['a promise of false', Promise.resolve(false)],
    ['an Observable of false', of(false)],
    ['an empty Observable', EMPTY],
  ])('that gives %s fails each attempt, and the handler never runs', async (_, verdict) => {
    class Bouncer {
      canActivate = () => verdict;
    }
    const app = await start({ providers: [subscriberWith(UseGuards(Bouncer))] });
    await app.publish('job', 1);
    const letter = await app.deadLetter();
    expect(letter).toMatchObject({ reason: 'exhausted', attempts: 2 });
    expect(JSON.stringify(letter.errors)).toContain('Bouncer refused the message');
    expect(trace).toEqual([]);
  });

  it('can enter an AsyncLocalStorage for the handler', async () => {
    const storage = new AsyncLocalStorage<string>();
    const canActivate = () => {
      storage.enterWith('t1');
      return true;
    };
    const handle = () => trace.push(storage.getStore());
    const app = await start({ providers: [subscriberWith(UseGuards({ canActivate }), handle)] });
    await app.publish('job', 1);
    await app.handled(1);
    expect(trace).toEqual([1, 't1']);
  });

  it('stays on an override that has other decorators', async () => {
    class Derived extends subscriberWith(UseGuards(tracer('parent'))) {
      @UsePipes(tracer('child'))
      override handle(payload: unknown) {
        return super.handle(payload);
      }
    }
    const app = await start({ providers: [Derived] });
    await app.publish('job', 'x');
    await app.handled(1);
    expect(trace).toEqual(['parent guard', 'x+child']);
  });

  it('can reject the message', async () => {
    const canActivate = () => Promise.reject(new RejectMessage('Unknown tenant'));
    const app = await start({ providers: [subscriberWith(UseGuards({ canActivate }))] });
    await app.publish('job', 1);
    expect(await app.deadLetter()).toMatchObject({ reason: 'rejected' });
  });

  it('sees the handler, payload and message, also on an undecorated override', async () => {
    @Injectable()
    class RoleGuard {
      constructor(private readonly reflector: Reflector) {}

      canActivate(context: ExecutionContext) {
        return trace.push({
          type: context.getType(),
          owner: context.getClass().name,
          role: this.reflector.get('role', context.getHandler()),
          data: context.switchToRpc().getData(),
          topic: context.switchToRpc().getContext().topic,
          headers: context.switchToHttp().getRequest().headers,
        });
      }
    }
    class Base {
      @OutboxSubscriber('job', { name: 'enhanced' })
      @SetMetadata('role', 'admin')
      @UseGuards(RoleGuard)
      handle() {}
    }
    class Derived extends Base {
      override handle() {}
    }
    const app = await start({ providers: [Derived] });
    await app.publish('job', 1, { headers: { a: 'b' } });
    await app.handled(1);
    expect(trace).toEqual([
      {
        type: 'outbox',
        owner: 'Derived',
        role: 'admin',
        data: 1,
        topic: 'job',
        headers: { a: 'b' },
      },
    ]);
  });

  describe.each<[string, (type: new () => object) => Provider]>([
    ['class', (type) => type],
    ['useClass', (useClass) => ({ provide: 'host', useClass })],
    ['factory', (type) => ({ provide: 'host', useFactory: () => new type() })],
    ['value', (type) => ({ provide: 'host', useValue: new type() })],
  ])('of a %s provider', (_, provide) => {
    async function traceTwo(guard: Function) {
      const providers = [provide(subscriberWith(UseGuards(guard))), { provide: 'n', useValue: 10 }];
      const app = await start({ providers });
      await app.publish('job', 'x', { key: 'k', correlationId: 'first' });
      await app.publish('job', 'y', { key: 'k', correlationId: 'second' });
      await app.handled(2);
      return trace;
    }

    it('is made once, with its dependencies', async () => {
      @Injectable()
      class Counting {
        constructor(@Inject('n') private n: number) {}
        canActivate = () => trace.push(this.n++);
      }
      expect(await traceTwo(Counting)).toEqual([10, 'x', 11, 'y']);
    });

    it('is made for each message if it depends on the REQUEST', async () => {
      @Injectable()
      class Scoped {
        constructor(@Inject(REQUEST) private readonly message: OutboxMessage) {}
        canActivate = () => trace.push(this.message.correlationId);
      }
      expect(await traceTwo(Scoped)).toEqual(['first', 'x', 'second', 'y']);
    });
  });
});

describe('an interceptor', () => {
  it('passes its AsyncLocalStorage on to the handler', async () => {
    const storage = new AsyncLocalStorage<string>();
    const intercept = async (_: unknown, next: CallHandler) =>
      storage.run('t1', () => next.handle());
    const handle = () => trace.push(storage.getStore());
    const app = await start({
      providers: [subscriberWith(UseInterceptors({ intercept }), handle)],
    });
    await app.publish('job', 1);
    await app.handled(1);
    expect(trace).toEqual([1, 't1']);
  });

  it("does not keep a handler's Observable running past the timeout", async () => {
    const handle = () => NEVER.pipe(finalize(() => trace.push('unsubscribed')));
    const app = await start({
      providers: [subscriberWith(UseInterceptors(tracer('own')), handle)],
      options: { timeout: 200, retry: false },
    });
    await app.publish('job', 1);
    await app.deadLetter();
    expect(trace).toEqual(['own before', 1, 'unsubscribed']);
  });

  it('that skips the handler acknowledges the message', async () => {
    const app = await start({
      providers: [subscriberWith(UseInterceptors({ intercept: () => EMPTY }))],
    });
    await app.publish('job', 1);
    await app.handled(1);
    expect(trace).toEqual([]);
  });

  it("that gives up on a running handler does not let the key's next message overlap it", async () => {
    const giveUp = new Subject<void>();
    const intercept = (_: unknown, next: CallHandler) => next.handle().pipe(takeUntil(giveUp));
    const handle = async () => {
      giveUp.next();
      await timer(50).forEach(() => trace.push('end'));
    };
    const app = await start({
      providers: [subscriberWith(UseInterceptors({ intercept }), handle)],
    });
    const jobs = [1, 2].map((payload) => ({ topic: 'job', payload, key: 'k' }));
    await app.outbox.publishMany(jobs, { standalone: true });
    await until(() => trace.length === 4);
    expect(trace).toEqual([1, 'end', 2, 'end']);
  });
});

describe('a pipe', () => {
  it('gets the payload as a body with its declared class, as ValidationPipe needs', async () => {
    class OrderDto {}
    const transform = (value: unknown, metadata: ArgumentMetadata) => trace.push(value, metadata);
    class Subscriber {
      @OutboxSubscriber('job', { name: 'enhanced' })
      @UsePipes({ transform })
      handle(_order: OrderDto, _message: OutboxMessage) {}
    }
    const app = await start({ providers: [Subscriber] });
    await app.publish('job', { id: 1 });
    await app.handled(1);
    expect(trace).toEqual([{ id: 1 }, { type: 'body', metatype: OrderDto }]);
  });

  it('runs on decorated parameters, and fails the attempt when it throws', async () => {
    const MessageHeader = createParamDecorator(
      (name: string, context) => context.getArgByIndex<OutboxMessage>(1).headers[name],
    );
    class Subscriber {
      @OutboxSubscriber('job', { name: 'enhanced' })
      handle(
        @Body('id', ParseIntPipe) id: number,
        message: OutboxMessage,
        @MessageHeader('shop', ParseIntPipe) shop: number,
      ) {
        trace.push(id, message.topic, shop);
      }
    }
    const app = await start({ providers: [Subscriber] });
    await app.publish('job', { id: '1' }, { headers: { shop: '2' } });
    await app.publish('job', { id: 'one' }, { headers: { shop: '2' } });
    await app.handled(1);
    expect(await app.deadLetter()).toMatchObject({ payload: { id: 'one' }, reason: 'exhausted' });
    expect(trace).toEqual([1, 'job', 2]);
  });

  it('on a parameter that only HTTP can fill stops start-up', async () => {
    class Subscriber {
      @OutboxSubscriber('job', { name: 'enhanced' })
      handle(@Query('page', ParseIntPipe) _page: number) {}
    }
    await expect(start({ providers: [Subscriber] })).rejects.toThrow(
      'Subscriber.handle (subscription "enhanced"): the decorator of parameter 1 has no meaning',
    );
  });
});
