import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';

const INSTALL_COMMAND =
  process.platform === 'darwin' ? 'brew install postgresql@18' : 'sudo apt-get install postgresql';

export const INSTALL_HINT = `No PostgreSQL found (DATABASE_URL, PG_BIN, PATH, Docker). Install it with: ${INSTALL_COMMAND}`;

/** Where packagers put one folder for each major version, off the PATH. */
const VERSIONED_HOMES = [
  { parent: '/usr/lib/postgresql', prefix: '' },
  { parent: '/usr', prefix: 'pgsql-' },
  { parent: '/opt/homebrew/opt', prefix: 'postgresql@' },
  { parent: '/usr/local/opt', prefix: 'postgresql@' },
  { parent: '/Applications/Postgres.app/Contents/Versions', prefix: '' },
];

/** The folder of the server's programs: `PG_BIN`, else on the PATH, else the newest installed. */
export function findBinaries(): string | undefined {
  const { PG_BIN, PATH = '' } = process.env;
  if (PG_BIN && !hasServer(PG_BIN)) {
    throw new Error(`PG_BIN is "${PG_BIN}", but that folder does not hold initdb and postgres`);
  }
  const found = PG_BIN || [...PATH.split(delimiter), ...versionedFolders()].find(hasServer);
  return found && dirname(realpathSync(join(found, 'initdb')));
}

/** PostgreSQL refuses to run as root, so root runs it as `nobody`. */
export function serverAccount(): { uid: number; gid: number } | undefined {
  if (process.getuid?.() !== 0) return undefined;
  const id = (flag: string): number => Number(execFileSync('id', [flag, 'nobody']).toString());
  return { uid: id('-u'), gid: id('-g') };
}

function hasServer(folder: string): boolean {
  return ['initdb', 'postgres'].every((program) => existsSync(join(folder, program)));
}

function versionedFolders(): string[] {
  return VERSIONED_HOMES.filter(({ parent }) => existsSync(parent)).flatMap(({ parent, prefix }) =>
    readdirSync(parent)
      .filter((name) => name.startsWith(prefix))
      .sort((a, b) => b.localeCompare(a, 'en', { numeric: true }))
      .map((name) => join(parent, name, 'bin')),
  );
}
