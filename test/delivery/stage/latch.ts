/** Holds handlers until a test lets them go. */
export class Latch {
  open!: () => void;
  readonly opened = new Promise<void>((resolve) => (this.open = resolve));

  constructor() {
    latches.add(this);
  }
}

const latches = new Set<Latch>();

/** So that a failed test's app does not spend its whole `shutdownTimeout` on held handlers. */
export function openLatches(): void {
  for (const latch of latches) latch.open();
  latches.clear();
}

export function untilAborted(signal: AbortSignal): Promise<unknown> {
  if (signal.aborted) return Promise.resolve();
  return new Promise((resolve) => signal.addEventListener('abort', resolve));
}
