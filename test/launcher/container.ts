import { randomUUID } from 'node:crypto';
import type { Server } from './find-server.js';
import { BASE_SETTINGS, type Settings } from './settings.js';

/** The official image, or nothing where no container engine runs. */
export async function startContainer(settings: Settings): Promise<Server | undefined> {
  const { GenericContainer, getContainerRuntimeClient, Wait } = await import('testcontainers');
  if (!(await getContainerRuntimeClient().catch(() => undefined))) return undefined;
  const password = randomUUID();
  const { unix_socket_directories: _, ...all }: Settings = {
    ...BASE_SETTINGS,
    ...settings,
    listen_addresses: '*',
  };
  const container = await new GenericContainer('postgres:18')
    .withEnvironment({ POSTGRES_PASSWORD: password })
    .withCommand(Object.entries(all).flatMap(([name, value]) => ['-c', `${name}=${value}`]))
    .withExposedPorts(5432)
    // The image starts the server once to set it up, and then for good.
    .withWaitStrategy(Wait.forLogMessage('ready to accept connections', 2))
    .start();
  return {
    url: `postgres://postgres:${password}@${container.getHost()}:${container.getMappedPort(5432)}/postgres`,
    origin: 'PostgreSQL in a container',
    async destroy(): Promise<void> {
      await container.stop();
    },
  };
}
