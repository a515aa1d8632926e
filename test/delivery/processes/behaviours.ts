import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { OutboxMessage, OutboxService } from '../../../lib/index.js';
import type { Report } from './spawn-worker.js';

export type Behaviour = keyof typeof behaviours;

export const POISON = 137;

export function report(message: Report): void {
  process.send?.(message);
}

export async function nextCommand(): Promise<unknown> {
  return (await once(process, 'message'))[0];
}

/** The handlers that a worker process can have. */
export const behaviours = {
  async succeed(): Promise<void> {},

  async obey(): Promise<void> {
    if ((await nextCommand()) === 'fail') throw new Error('Told to fail');
  },

  async dieOnPoison(payload: number): Promise<void> {
    await sleep(payload === POISON ? 1 : 5);
    if (payload === POISON) process.kill(process.pid, 'SIGKILL');
  },

  async followUp(payload: number, _: OutboxMessage, outbox: OutboxService): Promise<void> {
    await nextCommand();
    await outbox.transaction((tx) => outbox.publish('follow.up', `after ${payload}`, { tx }));
  },

  async succeedAtRandom(n: number, { key }: OutboxMessage, outbox: OutboxService): Promise<void> {
    await sleep(Math.random() * 6);
    if (Math.random() < 0.15) throw new Error('Bad luck');
    await outbox.transaction((tx) =>
      tx.query('insert into successes (key, n) values ($1, $2)', [key, n]),
    );
  },

  /** Writes an effect and completes. Each row of "faults" strikes once, at its message and step. */
  async completeThroughFaults(
    n: number,
    message: OutboxMessage,
    outbox: OutboxService,
  ): Promise<void> {
    const { rows } = await outbox.transaction((tx) =>
      tx.query<{ step: string }>('delete from faults where n = $1 returning step', [n]),
    );
    const strike = (step: string, signal: NodeJS.Signals): void => {
      if (rows[0]?.step !== step) return;
      if (signal === 'SIGSTOP') report({ type: 'freezing', payload: n });
      process.kill(process.pid, signal);
    };
    await outbox.transaction(async (tx) => {
      await tx.query('set transaction isolation level repeatable read');
      await tx.query('insert into effects (n) values ($1)', [n]);
      // Some snapshots are older than a renewal of the lease.
      await sleep(n % 20 === 5 ? 500 : 1);
      strike('frozen before complete', 'SIGSTOP');
      await message.complete(tx);
      strike('killed before commit', 'SIGKILL');
    });
    strike('killed after commit', 'SIGKILL');
  },
};
