import { untilSettled } from '../../handling/until-settled.js';

/**
 * Keeps the calls to one member's handler from overlapping in this process, even when a call
 * ignores its signal and outlives the reader that made it.
 */
export class HandlerCalls {
  private readonly running = new Map<string, Promise<unknown>>();

  /** Resolves once the member's last call has ended, however it ended. */
  async settled(member: string): Promise<void> {
    await this.running.get(member);
  }

  async allSettled(): Promise<void> {
    await Promise.all(this.running.values());
  }

  /** Rejects if the signal aborted meanwhile, since the handler may have stopped half-way. */
  async run(member: string, signal: AbortSignal, invoke: () => unknown): Promise<void> {
    const call = outcomeOf(invoke, signal);
    this.running.set(
      member,
      call.catch(() => undefined),
    );
    try {
      await call;
    } finally {
      this.running.delete(member);
    }
    signal.throwIfAborted();
  }
}

async function outcomeOf(invoke: () => unknown, signal: AbortSignal): Promise<void> {
  await untilSettled(invoke(), { signal });
}
