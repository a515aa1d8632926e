/**
 * A message that has been through several crashes runs by itself, so that the next crash names the
 * culprit. One subscriber of a process may do that at a time, or suspects would frame each other.
 */
export class Quarantine {
  /** The first has the turn. Each is the function that tells a subscriber so. */
  private readonly queue = new Set<() => void>();

  /** Joins the queue; true once it is this caller's turn. */
  enter(onTurn: () => void): boolean {
    return this.queue.add(onTurn).values().next().value === onTurn;
  }

  leave(onTurn: () => void): void {
    if (this.queue.delete(onTurn)) this.queue.values().next().value?.();
  }
}
