import type { Lease, LeasedDelivery } from './lease.js';

/** The claimed messages that are free to start, oldest first. A key's followers join in their turn. */
export class ClaimBuffer {
  private queue: (LeasedDelivery | undefined)[] = [];
  private head = 0;

  add(lease: Lease): void {
    const lastOfKey = new Map<string, LeasedDelivery>();
    for (const delivery of lease.unfinished) {
      const { key } = delivery.stored;
      const previous = key === null ? undefined : lastOfKey.get(key);
      if (previous) previous.follower = delivery;
      else this.queue.push(delivery);
      if (key !== null) lastOfKey.set(key, delivery);
    }
  }

  push(delivery: LeasedDelivery): void {
    this.queue.push(delivery);
  }

  /** The next one, past any that were released or lost while they waited. */
  peek(): LeasedDelivery | undefined {
    while (this.head < this.queue.length && this.queue[this.head]?.state !== 'waiting')
      this.shift();
    return this.queue[this.head];
  }

  shift(): void {
    this.queue[this.head++] = undefined;
    if (this.head >= 1024 && this.head * 2 >= this.queue.length) {
      this.queue = this.queue.slice(this.head);
      this.head = 0;
    }
  }
}
