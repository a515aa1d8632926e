// One app instance. The drill drives it over IPC, and it reports to the drill's ledger.
import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable } from '@nestjs/common';
import type pg from 'pg';
import {
  CommitUnknownError,
  createFailoverPool,
  type OutboxMessage,
  type OutboxModuleOptions,
  OutboxEvents,
  OutboxService,
  OutboxSubscriber,
} from '../../lib/index.js';
import { startApp, type TestApp } from '../../test/support/index.js';
import type { Entry } from './ledger.js';

const WAYS = ['transaction', 'pool', 'standalone'] as const;
type Way = (typeof WAYS)[number];

const report = (entry: Entry) => process.send!(entry);
let releaseHeld = () => {};
let held = Promise.resolve();

@Injectable()
class Subscribers {
  constructor(@Inject(OutboxService) private readonly outbox: OutboxService) {}

  @OutboxSubscriber('order.placed', { name: 'receipts' })
  async receipt(order: string, { attempt }: OutboxMessage) {
    report({ kind: 'handled', order, attempt, at: Date.now() });
    await (order.startsWith('held') ? held : sleep(5));
  }

  @OutboxSubscriber('order.placed', { name: 'invoices' })
  invoice(order: string, message: OutboxMessage) {
    return this.outbox.transaction(async (tx) => {
      await tx.query('insert into invoices values ($1, $2)', [order, message.attempt]);
      await message.complete(tx);
    });
  }
}

let app: TestApp | undefined;
let pool: pg.Pool | undefined;
let load: Promise<unknown> | undefined;
let loading = false;

async function write(tx: pg.PoolClient, order: string, key?: string) {
  await tx.query('insert into orders values ($1)', [order]);
  await app!.outbox.publish('order.placed', order, { tx, key });
}

async function writeThroughPool(order: string) {
  const tx = await pool!.connect();
  try {
    await tx.query('begin');
    await write(tx, order, `key-${order.at(-1)}`);
    await tx.query('commit').catch((cause: unknown) => {
      throw new CommitUnknownError('The commit failed', { cause });
    });
    tx.release();
  } catch (error) {
    tx.release(true);
    throw error;
  }
}

const commands = {
  async start(url: string, options: OutboxModuleOptions) {
    held = new Promise((resolve) => (releaseHeld = resolve));
    pool = createFailoverPool(url);
    app = await startApp({ url, options, providers: [Subscribers] });
    app.get(OutboxEvents).events$.subscribe((event) => {
      if (event.type !== 'handled' && event.type !== 'published') report({ kind: 'event', event });
    });
  },

  /** Places one order, once, and says what the caller was told. */
  async place(prefix: string, way: Way = 'transaction') {
    const order = `${prefix}-${randomUUID()}`;
    const attempts = {
      transaction: () => app!.outbox.transaction((tx) => write(tx, order)),
      pool: () => writeThroughPool(order),
      standalone: () => app!.outbox.publish('order.placed', order, { standalone: true }),
    };
    const outcome = await attempts[way]().then(
      () => 'committed' as const,
      (error: unknown) => (error instanceof CommitUnknownError ? 'unknown' : 'failed'),
    );
    report({ kind: 'placed', order, outcome, hasRow: way !== 'standalone' });
    return { order, outcome };
  },

  startLoad() {
    loading = true;
    const placeAll = async (way: Way) => {
      while (loading) await Promise.all([commands.place('load', way), sleep(30)]);
    };
    load = Promise.all(WAYS.map(placeAll));
  },

  async stopLoad() {
    loading = false;
    await load;
  },

  releaseHeld: () => releaseHeld(),

  pause: (name: string) => app!.admin.pause(name),

  resume: (name: string) => app!.admin.resume(name),

  async stop() {
    loading = false;
    await app?.close();
    await load;
    await pool?.end();
    app = pool = undefined;
  },
};

export type Commands = typeof commands;

process.on('message', ({ call, name, args }: { call: number; name: keyof Commands; args: [] }) => {
  Promise.resolve((commands[name] as () => unknown)(...args)).then(
    (result) => report({ kind: 'reply', call, result }),
    (error: Error) => report({ kind: 'reply', call, error: error.stack }),
  );
});
report({ kind: 'reply', call: 0 });
