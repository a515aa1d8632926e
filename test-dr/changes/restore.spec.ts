import { execFile } from 'node:child_process';
import { rename, rm } from 'node:fs/promises';
import { promisify } from 'node:util';
import { Copy } from '../../test/changes/support/copy.js';
import { Stage } from '../../test/changes/support/stage.js';
import { createCluster, until } from '../../test/support/index.js';

test('a server that crashes and recovers keeps the history', async () => {
  const cluster = await createCluster();
  const stage = await Stage.create(cluster.url);
  const copy = new Copy();
  await stage.streaming(await stage.start({ copy: [copy, ['a']] }));
  await stage.query('delete from a where id = 1');
  await stage.expectEqual(copy, 'a');
  await cluster.kill();
  await cluster.start();
  // The test's own pool may not have noticed yet that its connections died.
  await until(() => stage.query('select').catch(() => false));
  await stage.query('insert into a values (3)');
  await stage.expectEqual(copy, 'a');
  expect(copy.changes.map(({ op }) => op)).toEqual(['delete', 'insert']);
  expect(copy.reasons).toEqual(['new-member']);
});

test('a server that goes back to a disk image under a running app has its members rebuilt', async () => {
  const cluster = await createCluster();
  const stage = await Stage.create(cluster.url);
  const copy = new Copy();
  const app = await stage.start({ copy: [copy, ['a']] });
  await stage.streaming(app);
  const image = `${cluster.dataDirectory}-image`;
  await cluster.stop();
  await promisify(execFile)('cp', ['-a', cluster.dataDirectory, image]);
  await cluster.start();

  await stage.writeWal(4);
  await stage.query('delete from a');
  await stage.expectEqual(copy, 'a');
  await cluster.stop();
  await rm(cluster.dataDirectory, { recursive: true });
  await rename(image, cluster.dataDirectory);
  await cluster.start();

  await stage.expectEqual(copy, 'a');
  expect(copy.reasons).toEqual(['new-member', 'new-timeline']);
});
