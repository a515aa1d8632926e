import { findBinaries } from './binaries.js';
import { Cluster } from './cluster.js';
import { startContainer } from './container.js';
import type { Settings } from './settings.js';

export interface Server {
  readonly url: string;
  /** Where it came from, in words for the user. */
  readonly origin: string;
  /** Removes the server, if it was started here. */
  destroy(): Promise<void>;
}

/** `DATABASE_URL`; else a throwaway cluster; else a container. `settings` apply to the last two. */
export async function findServer(settings: Settings = {}): Promise<Server | undefined> {
  const url = process.env.DATABASE_URL?.trim();
  if (url) return { url, origin: 'the server in DATABASE_URL', destroy: async () => {} };
  if (!findBinaries()) return startContainer(settings);
  const cluster = await Cluster.create({ settings });
  return {
    url: cluster.url,
    origin: 'a throwaway PostgreSQL cluster',
    destroy: () => cluster.destroy(),
  };
}
