import { setTimeout as sleep } from 'node:timers/promises';
import { startRelay, until } from '../test/support/index.js';
import { Drill } from './harness/drill.js';
import { type Instance, spawnInstances } from './harness/instance.js';
import { addStandby, createPair, provokeProbes, resurrect, urlOf } from './harness/pair.js';

let instances: Instance[];
beforeAll(() => void (instances = spawnInstances(3)));

describe.each([
  ['idle', false],
  ['under load', true],
])('%s', (_mode, load) => {
  it('stays on the new primary when the old one returns writable', async () => {
    const { primary, standby, url } = await createPair(true);
    const drill = await Drill.start(instances, primary, url);
    await drill.warmUp(standby, load);
    await primary.kill();
    await standby.promote();
    await drill.whenSwitched();

    await resurrect(primary);
    const onOldPrimary = () => primary.query('select count(*) from orders');
    const before = await onOldPrimary();
    await provokeProbes(standby);
    await until(() => drill.events('primary-refused').length === instances.length);
    await instances[0]!.call('stop');
    await instances[0]!.call('start', url, {});

    await drill.verify(standby, true);
    expect(await onOldPrimary()).toEqual(before);
    expect(drill.events('primary-changed')).toHaveLength(instances.length);
  });

  it('survives two failovers in a row', async () => {
    const { primary, standby, front } = await createPair(true);
    const spare = await startRelay(primary.url);
    spare.blackhole();
    const drill = await Drill.start(instances, primary, urlOf(front, standby, spare));
    await drill.warmUp(standby, load);
    front.blackhole();
    await standby.promote();
    await drill.whenSwitched();

    const third = await addStandby(standby, { synchronous: true });
    spare.retarget(third.url);
    spare.restore('new');
    await drill.placeEverywhere('between');
    await standby.kill();
    await third.promote();

    await drill.whenSwitched(2);
    await drill.verify(third, true);
    expect(drill.events('primary-changed').at(-1)).toMatchObject({ primary: { timeline: 3 } });
  });

  it('delivers all that a standby has when it is behind', async () => {
    const { primary, standby, replication, url } = await createPair(false);
    const drill = await Drill.start(instances, primary, url);
    await drill.warmUp(standby, load);
    const { order } = await instances[0]!.call('place', 'held');
    await drill.whenHandled(order);
    await until(
      async () => (await standby.query('select from orders where id = $1', [order])).length,
    );

    replication.blackhole();
    await drill.all((instance) => instance.call('releaseHeld'));
    await drill.placeEverywhere('lost');
    await primary.kill();
    await standby.promote();

    await drill.whenSwitched();
    await drill.verify(standby, false);
    expect(await standby.query(`select from orders where id like 'lost%'`)).toEqual([]);
  });
});

it('lets no late acknowledgement remove a message that took the place of a lost one', async () => {
  const { primary, standby, replication, url } = await createPair(false);
  const instance = instances[0]!;
  const drill = await Drill.start([instance], primary, url);
  await drill.warmUp(standby, false);
  const publish = `select outbox.publish('order.placed', to_json($1 || n))
    from generate_series(1, $2::int) n`;
  const position = `select seq from outbox.deliveries where payload = $1`;

  // The standby's sequence is up to 32 ahead, so the held message has to come later than that.
  replication.blackhole();
  await primary.query(publish, ['lost-', 40]);
  await primary.query(publish, ['held-', 1]);
  await drill.whenHandled('held-1');
  const [held] = await primary.query(position, ['"held-1"']);
  await primary.kill();
  await standby.promote();
  await drill.whenSwitched();
  await instance.call('pause', 'receipts');
  await standby.query(publish, ['new-', 100]);
  const twins = await standby.query('select from outbox.deliveries where seq = $1', [held!.seq]);
  expect(twins).not.toEqual([]);

  await instance.call('releaseHeld');
  await instance.call('stop');
  await instance.call('start', url, {});
  await instance.call('resume', 'receipts');

  for (let n = 1; n <= 100; n++) await drill.whenHandled(`new-${n}`);
  await drill.verify(standby, false);
});

it('neither switches nor repeats when the primary pauses for 5 s and nobody is promoted', async () => {
  const { primary, standby, url } = await createPair(false);
  const drill = await Drill.start(instances, primary, url);
  await drill.warmUp(standby, true);

  primary.freeze();
  await sleep(5000);
  primary.thaw();

  await drill.verify(primary, true);
  const trouble = ['primary-lost', 'primary-changed', 'reconnecting', 'stale-writer', 'lease-lost'];
  expect(trouble.flatMap((type) => drill.events(type))).toEqual([]);
});

it('closes the app while the primary is silent, without waiting for a statement to time out', async () => {
  const { primary, front } = await createPair(false);
  const instance = instances[0]!;
  const options = { shutdownTimeout: '1s', queryTimeout: '10m', lease: '10m' };
  const drill = await Drill.start([instance], primary, urlOf(front), options);
  await drill.whenHandled((await instance.call('place', 'held')).order);

  const silent = front.blackhole();
  await instance.call('releaseHeld');
  await instance.call('stop');

  expect(silent).not.toEqual([]);
  await until(() => front.links.every((link) => !link.open), { timeoutMs: 3000 });
});
