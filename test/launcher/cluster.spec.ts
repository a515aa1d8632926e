import { existsSync } from 'node:fs';
import { createCluster, onCleanup, queryOnce, spawnProcess, until } from '../support/index.js';

describe('Cluster', () => {
  it('keeps committed rows across a kill, and hands them to a promoted standby', async () => {
    const primary = await createCluster();
    await primary.query('create table notes as select 1 as id');
    await primary.kill();
    await expect(primary.query('select')).rejects.toThrow('ECONNREFUSED');
    await primary.start();

    const standby = await primary.standby({ synchronous: true });
    onCleanup(() => standby.destroy());
    await primary.query('insert into notes values (2)');
    primary.freeze();
    await standby.promote();
    await standby.query('insert into notes values (3)');

    expect(await standby.query('select sum(id)::int from notes')).toEqual([{ sum: 6 }]);
  });

  it.each(['SIGINT', 'SIGKILL'] as const)('leaves nothing behind after %s', async (signal) => {
    const owner = spawnProcess<{ url: string; dataDirectory: string }>(
      'test/launcher/fixtures/hold-cluster.ts',
    );
    const { url, dataDirectory } = await owner.waitFor(() => true);
    expect(await queryOnce(url, 'select 1 as up')).toEqual([{ up: 1 }]);

    await owner.kill(signal);

    await until(() => !existsSync(dataDirectory));
    await expect(queryOnce(url, 'select')).rejects.toThrow('ECONNREFUSED');
  });
});
