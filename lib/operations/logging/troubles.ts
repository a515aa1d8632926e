/** Troubles that are under way. Each lasts until all who reported it have recovered. */
export class Troubles {
  private readonly open = new Map<string, { since: number; reporters: Set<string> }>();

  has(trouble: string): boolean {
    return this.open.has(trouble);
  }

  /** True if the trouble begins with this report. */
  begin(trouble: string, reporter = ''): boolean {
    const known = this.open.get(trouble);
    if (known) known.reporters.add(reporter);
    else this.open.set(trouble, { since: performance.now(), reporters: new Set([reporter]) });
    return !known;
  }

  /** How long the trouble lasted, if it ends with this recovery. */
  end(trouble: string, reporter = ''): number | undefined {
    const known = this.open.get(trouble);
    if (!known?.reporters.delete(reporter) || known.reporters.size > 0) return undefined;
    this.open.delete(trouble);
    return performance.now() - known.since;
  }
}
