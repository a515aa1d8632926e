import { Drill } from './harness/drill.js';
import { FAULTS } from './harness/faults.js';
import { type Instance, spawnInstances } from './harness/instance.js';
import { createPair, urlOf } from './harness/pair.js';

let instances: Instance[];
beforeAll(() => void (instances = spawnInstances(3)));

describe.each([
  ['idle', false],
  ['under load', true],
])('with a synchronous standby, %s', (_mode, load) => {
  it.each(Object.entries(FAULTS))('loses and repeats nothing: %s', async (_name, fault) => {
    const pair = await createPair(true);
    const drill = await Drill.start(instances, pair.primary, pair.url);
    await drill.warmUp(pair.standby, load);

    await fault(pair);
    await pair.standby.promote();

    await drill.whenSwitched();
    await drill.verify(pair.standby, true);
    expect(drill.events('primary-changed')).toMatchObject(
      instances.map(() => ({ reason: 'promoted', primary: { port: pair.standby.port } })),
    );
  });

  it('follows a single address that moves while the old connections stay silent', async () => {
    const { primary, standby, front } = await createPair(true);
    const drill = await Drill.start(instances, primary, urlOf(front));
    await drill.warmUp(standby, load);

    front.blackhole();
    await standby.promote();
    front.retarget(standby.url);
    front.restore('new');

    await drill.whenSwitched();
    await drill.verify(standby, true);
    expect(drill.events('primary-changed')).toHaveLength(instances.length);
  });
});
