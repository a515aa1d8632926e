import type { OutboxEvent } from '../../lib/events/outbox-events.js';

export type Entry =
  | { kind: 'placed'; order: string; outcome: 'committed' | 'unknown' | 'failed'; hasRow: boolean }
  | { kind: 'handled'; order: string; attempt: number; at: number }
  | { kind: 'event'; event: OutboxEvent }
  | { kind: 'reply'; call: number; result?: unknown; error?: string };

export function entriesOf<Kind extends Entry['kind']>(entries: readonly Entry[], kind: Kind) {
  return entries.filter((entry): entry is Extract<Entry, { kind: Kind }> => entry.kind === kind);
}

export interface Evidence {
  /** What the instances reported. */
  entries: readonly Entry[];
  /** The surviving server's tables. */
  orders: readonly string[];
  invoices: readonly { order_id: string; attempt: number }[];
  deadLetters: readonly string[];
  /** Orders whose acknowledgement the standby had before the fault. */
  settledBefore: readonly string[];
  /** Whether the standby was synchronous, so that the failover lost nothing. */
  lossless: boolean;
}

/** Each broken promise, with the orders that show it. Empty if all were kept. */
export function violations(evidence: Evidence): Record<string, string[]> {
  const { entries, orders, invoices, deadLetters, settledBefore, lossless } = evidence;
  const handled = entriesOf(entries, 'handled');
  const placed = entriesOf(entries, 'placed');
  const runs = tally(handled.map(({ order }) => order));
  const invoiced = tally(invoices.map(({ order_id }) => order_id));
  const stored = new Set(orders);

  const found = {
    'stored but not handled': orders.filter((order) => !runs.has(order)),
    'stored but not invoiced': orders.filter((order) => !invoiced.has(order)),
    'invoiced twice': [...invoiced.keys()].filter((order) => invoiced.get(order)! > 1),
    'handled again': (lossless ? [...runs.keys()] : settledBefore).filter(
      (order) => runs.get(order)! > 1,
    ),
    'reported as failed but delivered': placed
      .filter(
        ({ order, outcome }) => outcome === 'failed' && (stored.has(order) || runs.has(order)),
      )
      .map(({ order }) => order),
    'committed but lost': placed
      .filter(({ outcome }) => lossless && outcome === 'committed')
      .filter(({ order, hasRow }) => !runs.has(order) || (hasRow && !stored.has(order)))
      .map(({ order }) => order),
    'receipt spent an attempt': handled
      .filter(({ attempt }) => attempt > 1)
      .map(({ order }) => order),
    'invoice spent an attempt': invoices
      .filter(({ attempt }) => attempt > 1)
      .map(({ order_id }) => order_id),
    'dead-lettered': [...deadLetters],
  };
  return Object.fromEntries(Object.entries(found).filter(([, examples]) => examples.length > 0));
}

function tally(orders: readonly string[]) {
  const counts = new Map<string, number>();
  for (const order of orders) counts.set(order, (counts.get(order) ?? 0) + 1);
  return counts;
}
