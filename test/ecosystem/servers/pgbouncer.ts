import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePort, onCleanup, queryOnce } from '../../support/index.js';
import { createDaemonFolder, startDaemon } from './daemon.js';

/** Puts PgBouncer in transaction mode before a database, and returns the URL that leads through it. */
export async function startPgBouncer(databaseUrl: string): Promise<string> {
  const { hostname, port, username, password } = new URL(databaseUrl);
  const folder = createDaemonFolder();
  const listenPort = await freePort();
  const secret = password && `password=${decodeURIComponent(password)}`;
  writeFileSync(
    join(folder, 'pgbouncer.ini'),
    `[databases]
* = host=${hostname} port=${port || 5432} user=${username} ${secret}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${listenPort}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
`,
  );
  const url = Object.assign(new URL(databaseUrl), { host: `127.0.0.1:${listenPort}` }).href;
  const daemon = await startDaemon({
    debianPackage: 'pgbouncer',
    program: '/usr/sbin/pgbouncer',
    args: ['pgbouncer.ini'],
    folder,
    ready: () => queryOnce(url, 'select'),
  });
  onCleanup(() => daemon.kill());
  return url;
}
