// The drill itself. It runs in the servers' namespace, and starts the instances in the apps'.
import { execFileSync } from 'node:child_process';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { cleanUp, createCluster } from '../../test/support/index.js';
import { Drill } from '../harness/drill.js';
import { Instance, INSTANCE_FILE } from '../harness/instance.js';
import { addStandby } from '../harness/pair.js';
import { ADDRESSES, spawnInNamespace } from './namespace.js';

const [apps, mode] = process.argv.slice(2);
if (!apps) throw new Error('Run this through `npm run test:dr:netns`, which makes its namespaces');

try {
  const instances = [1, 2, 3].map(() => new Instance(spawnInNamespace(apps, INSTANCE_FILE)));
  const primary = await createCluster({ listen_addresses: `127.0.0.1,${ADDRESSES.servers}` });
  appendFileSync(
    join(primary.dataDirectory, 'pg_hba.conf'),
    `host all all ${ADDRESSES.apps}/32 trust\n`,
  );
  await primary.query('select pg_reload_conf()');
  const standby = await addStandby(primary, { synchronous: true });
  const hosts = [primary, standby].map(({ port }) => `${ADDRESSES.servers}:${port}`);
  const drill = await Drill.start(
    instances,
    primary,
    `postgres://postgres@${hosts.join()}/postgres`,
  );
  await drill.warmUp(standby, mode === 'load');

  const input = `table inet drill {
    chain inbound { type filter hook input priority 0; iifname wire tcp dport ${primary.port} drop; }
    chain outbound { type filter hook output priority 0; oifname wire tcp sport ${primary.port} drop; }
  }`;
  execFileSync('nft', [input]);
  await standby.promote();

  await drill.whenSwitched();
  await drill.verify(standby, true);
} finally {
  await cleanUp();
}
