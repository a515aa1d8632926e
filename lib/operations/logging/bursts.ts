/** Lets the first of a run of like events through, and sums up the rest once a window. */
export class Bursts {
  private readonly open = new Map<
    string,
    { count: number; timer: NodeJS.Timeout; flush(): void }
  >();

  constructor(private readonly windowMs: number) {}

  /** True for the event that opens a burst. `summarize` gets the weight of those after it. */
  admit(kind: string, weight: number, summarize: (count: number) => void): boolean {
    const known = this.open.get(kind);
    if (known) {
      known.count += weight;
      return false;
    }
    const burst = {
      count: 0,
      flush: (): void => {
        if (burst.count > 0) summarize(burst.count);
        burst.count = 0;
      },
      timer: setTimeout(() => {
        if (burst.count === 0) this.open.delete(kind);
        else burst.timer.refresh();
        burst.flush();
      }, this.windowMs).unref(),
    };
    this.open.set(kind, burst);
    return true;
  }

  close(): void {
    for (const burst of this.open.values()) {
      clearTimeout(burst.timer);
      burst.flush();
    }
    this.open.clear();
  }
}
