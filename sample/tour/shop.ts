import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { until } from '../../test/launcher/index.js';

const MAIN = fileURLToPath(new URL('../dist/main.js', import.meta.url));
const ORPHAN_GUARD = new URL('../../test/support/exit-with-parent.js', import.meta.url).href;

/** The compiled app in a process of its own, and an HTTP client for it. */
export class Shop {
  readonly url: string;
  readonly exited: Promise<unknown>;
  private readonly child: ChildProcess;

  constructor(databaseUrl: string, port: number) {
    this.url = `http://127.0.0.1:${port}`;
    this.child = spawn(process.execPath, ['--import', ORPHAN_GUARD, MAIN], {
      env: { ...process.env, DATABASE_URL: databaseUrl, PORT: String(port) },
      stdio: ['ignore', 'inherit', 'inherit'],
    });
    this.exited = once(this.child, 'exit');
  }

  async ready(): Promise<void> {
    await until(
      () => {
        if (this.child.exitCode !== null || this.child.signalCode)
          throw new Error('The shop did not start');
        return this.request('GET', '/products').then(
          ({ ok }) => ok,
          () => false,
        );
      },
      { timeoutMs: 90_000, intervalMs: 50 },
    );
  }

  request(method: string, path: string, body?: object): Promise<Response> {
    return fetch(this.url + path, {
      method,
      headers: { 'content-type': 'application/json' },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(20_000),
    });
  }

  async get<T>(path: string): Promise<T> {
    const response = await this.request('GET', path);
    if (!response.ok) throw new Error(`GET ${path} answered ${response.status}`);
    return (await response.json()) as T;
  }

  async stop(): Promise<void> {
    this.child.kill('SIGTERM');
    await this.exited;
  }
}
