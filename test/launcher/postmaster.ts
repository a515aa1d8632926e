import { type ChildProcess, spawnSync } from 'node:child_process';
import { once } from 'node:events';

const STOP_SIGNALS = { smart: 'SIGTERM', fast: 'SIGINT', immediate: 'SIGQUIT' } as const;

export type StopMode = keyof typeof STOP_SIGNALS;

/** One run of a server: its main process and that one's children. */
export class Postmaster {
  private readonly exited: Promise<unknown>;

  constructor(private readonly child: ChildProcess) {
    this.exited = once(child, 'exit');
    child.unref();
  }

  get running(): boolean {
    return this.child.exitCode === null && this.child.signalCode === null;
  }

  async stop(mode: StopMode): Promise<void> {
    this.signalAll('SIGCONT');
    this.child.ref();
    this.child.kill(STOP_SIGNALS[mode]);
    await this.exited;
  }

  async kill(): Promise<void> {
    this.child.ref();
    // Stopped first, or the survivors would tell their clients what happened.
    this.signalAll('SIGSTOP');
    this.signalAll('SIGKILL');
    await this.exited;
  }

  /** Each backend leads a process group of its own, so they are signalled one by one. */
  signalAll(signal: NodeJS.Signals): void {
    if (!this.running) return;
    // A stopped postmaster forks no child that the list would miss.
    this.child.kill('SIGSTOP');
    const { stdout } = spawnSync('pgrep', ['-P', String(this.child.pid)], { encoding: 'utf8' });
    for (const pid of stdout?.match(/\d+/g) ?? []) {
      try {
        process.kill(Number(pid), signal);
      } catch {
        // It ended after it was listed.
      }
    }
    this.child.kill(signal);
  }
}
