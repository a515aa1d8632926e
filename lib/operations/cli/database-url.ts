import { resolve } from 'node:path';
import { errorMessage } from '../text/errors.js';
import { printable } from '../text/printable.js';
import { CliError, ExitCode } from './exit.js';
import type { Streams } from './terminal.js';

/** The parts of `process` that say which database is meant. */
export interface Environment extends Pick<Streams, 'stderr'> {
  readonly env: NodeJS.ProcessEnv;
  loadEnvFile?(path: string): void;
}

export function databaseUrl(flag: string | undefined, environment: Environment): string {
  // An empty value, as from an unset variable, must not fall back to another database.
  const url = flag ?? environment.env.DATABASE_URL ?? urlFromFile(environment);
  if (url?.trim()) return url;
  throw new CliError(
    'Set DATABASE_URL, in the environment or ./.env, or pass --url',
    ExitCode.usage,
  );
}

/** Loads the whole file, since PGPASSWORD or PGSSLMODE there belong with its URL. */
function urlFromFile(environment: Environment): string | undefined {
  const path = resolve('.env');
  try {
    environment.loadEnvFile?.(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw new CliError(`Cannot read ${path}: ${errorMessage(error)}`, ExitCode.usage);
  }
  const url = environment.env.DATABASE_URL;
  if (url?.includes('${')) {
    throw new CliError(
      `DATABASE_URL in ${path} refers to other variables, which are not expanded. Export it, or pass --url`,
      ExitCode.usage,
    );
  }
  if (url) environment.stderr.write(`Using DATABASE_URL from ${printable(path)}\n`);
  return url;
}
