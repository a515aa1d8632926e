import assert from 'node:assert/strict';
import type { OutboxModuleOptions } from '../../lib/index.js';
import { type Cluster, onCleanup, until } from '../../test/support/index.js';
import type { Instance } from './instance.js';
import { entriesOf, violations } from './ledger.js';

const SETTLED = `select id from orders where id not in (select payload::json #>> '{}' from outbox.deliveries)`;
const ASLEEP = `select from pg_locks join pg_stat_activity using (pid)
  where locktype = 'advisory' and mode = 'ExclusiveLock' and application_name like '%listen%'`;

/** App instances at work on a cluster, and the checks that follow a fault. */
export class Drill {
  private settledBefore: string[] = [];
  private readonly offsets: number[];

  private constructor(readonly instances: readonly Instance[]) {
    this.offsets = instances.map(({ process }) => process.messages.length);
  }

  /** The poll is too slow to help, so whatever recovers does so by its own means. */
  static async start(
    instances: readonly Instance[],
    primary: Cluster,
    url: string,
    options: OutboxModuleOptions = { pollInterval: '10m' },
  ) {
    const drill = new Drill(instances);
    await primary.query(`create table orders (id text primary key);
      create table invoices (order_id text, attempt int)`);
    onCleanup(() => drill.all((instance) => instance.call('stop')));
    await drill.all((instance) =>
      instance.call('start', url, { shutdownTimeout: '1s', ...options }),
    );
    return drill;
  }

  get entries() {
    return this.instances.flatMap(({ process }, i) => process.messages.slice(this.offsets[i]));
  }

  events(type: string) {
    return entriesOf(this.entries, 'event').flatMap(({ event }) =>
      event.type === type ? [event] : [],
    );
  }

  all<T>(action: (instance: Instance) => Promise<T>) {
    return Promise.all(this.instances.map(action));
  }

  whenHandled(order: string) {
    return until(() => entriesOf(this.entries, 'handled').find((entry) => entry.order === order));
  }

  /** Each instance gets an order through, in each way. An attempt that a fault hits is made anew. */
  async placeEverywhere(prefix: string) {
    await this.all((instance) =>
      Promise.all(
        (['transaction', 'pool', 'standalone'] as const).map(async (way) => {
          const order = await until(async () => {
            const placed = await instance.call('place', prefix, way);
            return placed.outcome === 'committed' && placed.order;
          });
          await this.whenHandled(order);
        }),
      ),
    );
  }

  /** Works until the standby has seen messages come and go. With `load`, the work then goes on. */
  async warmUp(standby: Cluster, load: boolean) {
    await this.placeEverywhere('before');
    if (load) await this.all((instance) => instance.call('startLoad'));
    await until(async () => {
      const rows = await standby.query(SETTLED).catch(() => []);
      this.settledBefore = rows.map(({ id }) => id as string);
      return rows.length >= (load ? 50 : 2 * this.instances.length);
    });
  }

  async whenSwitched(times = 1) {
    await until(() => this.events('primary-changed').length >= times * this.instances.length);
  }

  async verify(survivor: Cluster, lossless: boolean) {
    await this.placeEverywhere('after');
    await this.all((instance) => instance.call('stopLoad'));
    await this.whenDrained(survivor);

    await until(async () => (await survivor.query(ASLEEP)).length > 0);
    await survivor.query(`select outbox.publish('order.placed', '"woken"')`);
    await this.whenHandled('woken');
    await this.whenDrained(survivor);
    // A reply comes after all that its instance has reported.
    await this.all((instance) => instance.call('stop'));

    const column = async (text: string) =>
      (await survivor.query(text)).map(({ id }) => id as string);
    const found = violations({
      entries: this.entries,
      orders: await column('select id from orders'),
      invoices: await survivor.query('select order_id, attempt from invoices'),
      deadLetters: await column('select payload as id from outbox.dead_letters'),
      settledBefore: this.settledBefore,
      lossless,
    });
    assert.deepEqual(found, {});
  }

  /** Waits for less than a lease, so a message that must sit out its lease fails the drill. */
  async whenDrained(server: Cluster) {
    const left = () =>
      server.query('select subscription_id, state, payload from outbox.deliveries');
    await until(async () => (await left()).length === 0, { intervalMs: 50 }).catch(async () => {
      const leases = await server.query('select * from outbox.leases');
      assert.fail(`Not delivered: ${JSON.stringify({ left: (await left()).slice(0, 9), leases })}`);
    });
  }
}
