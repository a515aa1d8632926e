import { execFileSync } from 'node:child_process';
import { onCleanup } from '../../test/support/index.js';
import { ADDRESSES, spawnInNamespace } from './namespace.js';

const ip = (command: string) => execFileSync('ip', command.split(' '), { stdio: 'pipe' });

// Needs root, iproute2 and nftables. All traffic stays inside the two namespaces made here.
it.each(['idle', 'load'])(
  'loses and repeats nothing when packets are dropped (%s)',
  async (mode) => {
    const [servers, apps] = [`outbox-servers-${process.pid}`, `outbox-apps-${process.pid}`];
    for (const namespace of [servers, apps]) {
      ip(`netns add ${namespace}`);
      onCleanup(() => ip(`netns delete ${namespace}`));
      ip(`-n ${namespace} link set lo up`);
    }
    ip(`-n ${servers} link add wire type veth peer name wire netns ${apps}`);
    ip(`-n ${servers} address add ${ADDRESSES.servers}/24 dev wire`);
    ip(`-n ${apps} address add ${ADDRESSES.apps}/24 dev wire`);
    for (const namespace of [servers, apps]) ip(`-n ${namespace} link set wire up`);

    const drill = spawnInNamespace(servers, 'test-dr/netns/packet-drop.ts', [apps, mode]);

    expect({ ...(await drill.exited), output: drill.output }).toMatchObject({
      code: 0,
      output: '',
    });
  },
);
