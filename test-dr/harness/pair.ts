import type { Settings } from '../../test/launcher/index.js';
import { type Cluster, createCluster, onCleanup, startRelay } from '../../test/support/index.js';

export async function addStandby(primary: Cluster, options?: Parameters<Cluster['standby']>[0]) {
  const standby = await primary.standby(options);
  onCleanup(() => standby.destroy());
  return standby;
}

/** A fresh primary and its standby. Clients reach the primary through `front`. */
export async function createPair(synchronous: boolean, settings?: Settings) {
  const primary = await createCluster(settings);
  const [front, replication] = [await startRelay(primary.url), await startRelay(primary.url)];
  const standby = await addStandby(primary, { synchronous, via: replication.port });
  return { primary, standby, front, replication, url: urlOf(front, standby) };
}

export type Pair = Awaited<ReturnType<typeof createPair>>;

export function urlOf(...hosts: { port: number }[]) {
  const list = hosts.map(({ port }) => `127.0.0.1:${port}`).join();
  return `postgres://postgres@${list}/postgres?target_session_attrs=read-write`;
}

/** Starts a killed primary again, writable, as if nobody had been promoted. */
export async function resurrect(primary: Cluster) {
  await primary.start();
  await primary.configure({ synchronous_standby_names: '' });
}

/** Makes every client of the server probe all of its hosts now, rather than at the next routine round. */
export function provokeProbes(server: Cluster) {
  return server.query(`select pg_terminate_backend(pid) from pg_stat_activity
    where application_name like '%heartbeat'`);
}
