import { PGlite } from '@electric-sql/pglite';
import { PGLiteSocketServer } from '@electric-sql/pglite-socket';
import { freePort, type Server } from '../../test/launcher/index.js';

/** PostgreSQL compiled to WebAssembly, in memory, for a machine that has no server. */
export async function startEmbeddedServer(): Promise<Server> {
  const db = await PGlite.create();
  const port = await freePort();
  const server = new PGLiteSocketServer({ db, host: '127.0.0.1', port, maxConnections: 100 });
  await server.start();
  return {
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    origin: 'embedded PGlite',
    async destroy(): Promise<void> {
      await server.stop();
      await db.close();
    },
  };
}
