import { AsyncLocalStorage } from 'node:async_hooks';
import { type OutboxMessage, OutboxSubscriber } from '../../lib/index.js';
import { start } from './start.js';

const tenant = new AsyncLocalStorage<string | undefined>();

class Recorder {
  readonly seen: object[] = [];

  @OutboxSubscriber('job', { name: 'recorder' })
  async handle(payload: unknown, { headers }: OutboxMessage) {
    await Promise.resolve();
    this.seen.push({ payload, headers, tenant: tenant.getStore() });
  }
}

describe("a publisher's AsyncLocalStorage", () => {
  it('is not seen by the handler', async () => {
    const app = await start({ providers: [Recorder] });
    await tenant.run('acme', () => app.publish('job', 1));
    await app.handled(1);
    await tenant.run('acme', () =>
      app.outbox.transaction((tx) => app.outbox.publish('job', 2, { tx })),
    );
    await app.handled(2);
    expect(app.get(Recorder).seen).toEqual([1, 2].map((payload) => ({ payload, headers: {} })));
  });

  it("reaches its own message's handler, and no other, through headers and around", async () => {
    const app = await start({
      providers: [Recorder],
      options: {
        concurrency: 1,
        headers: () => ({ tenant: tenant.getStore() }),
        around: (message, next) =>
          message.headers.tenant ? tenant.run(message.headers.tenant, next) : next(),
      },
    });
    await app.outbox.transaction(async (tx) => {
      const options = { tx, key: 'k' };
      await tenant.run('acme', () => app.outbox.publish('job', 1, options));
      await app.outbox.publish('job', 2, options);
      await tenant.run('acme', () =>
        app.outbox.publish('job', 3, { ...options, headers: { tenant: 'own\0\ud83d' } }),
      );
    });
    await app.handled(3);
    expect(app.get(Recorder).seen).toEqual([
      { payload: 1, headers: { tenant: 'acme' }, tenant: 'acme' },
      { payload: 2, headers: {}, tenant: undefined },
      { payload: 3, headers: { tenant: 'own\0\ud83d' }, tenant: 'own\0\ud83d' },
    ]);
  });

  it('that a handler enters does not stay for the next message', async () => {
    const seen: unknown[] = [];
    class Entering {
      @OutboxSubscriber('job', { name: 'entering', concurrency: 1 })
      handle(name: string) {
        seen.push(tenant.getStore());
        tenant.enterWith(name);
      }
    }
    const app = await start({ providers: [Entering] });
    const jobs = ['a', 'b', 'c', 'd'].map((payload) => ({ topic: 'job', payload }));
    await app.outbox.publishMany(jobs, { standalone: true });
    await app.handled(4);
    expect(seen).toEqual([undefined, undefined, undefined, undefined]);
  });
});

describe('around', () => {
  it('fails the attempt when it throws', async () => {
    const app = await start({
      providers: [Recorder],
      options: {
        around: ({ attempt }, next) => (attempt === 1 ? Promise.reject(new Error('No')) : next()),
      },
    });
    await app.publish('job', 1);
    await app.handled(1);
    expect(app.events.filter((event) => event.type === 'retrying')).toHaveLength(1);
    expect(app.get(Recorder).seen).toHaveLength(1);
  });

  it('cannot lose a message by forgetting to call next', async () => {
    const app = await start({ providers: [Recorder], options: { around: () => {} } });
    await app.publish('job', 1);
    expect(await app.deadLetter()).toMatchObject({ payload: 1, reason: 'exhausted' });
  });

  it("cannot lose a failure by forgetting to return next's promise", async () => {
    class Failing {
      @OutboxSubscriber('job', { name: 'failing' })
      async handle() {
        await new Promise(setImmediate);
        throw new Error('Late failure');
      }
    }
    const app = await start({
      providers: [Failing],
      options: { around: (_, next) => void next() },
    });
    await app.publish('job', 1);
    expect(JSON.stringify((await app.deadLetter()).errors)).toContain('Late failure');
  });
});
