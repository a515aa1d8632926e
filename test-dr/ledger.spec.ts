import { type Entry, type Evidence, violations } from './harness/ledger.js';

const placed: Entry = { kind: 'placed', order: 'a', outcome: 'committed', hasRow: true };
const handled: Entry = { kind: 'handled', order: 'a', attempt: 1, at: 0 };
const invoice = { order_id: 'a', attempt: 1 };
const clean: Evidence = {
  entries: [placed, handled],
  orders: ['a'],
  invoices: [invoice],
  deadLetters: [],
  settledBefore: ['a'],
  lossless: false,
};

it('finds nothing in a clean run', () => expect(violations(clean)).toEqual({}));

it.each<[string, Partial<Evidence>]>([
  ['stored but not handled', { entries: [placed] }],
  ['stored but not invoiced', { invoices: [] }],
  ['invoiced twice', { invoices: [invoice, invoice] }],
  ['handled again', { entries: [handled, handled] }],
  ['handled again', { entries: [handled, handled], settledBefore: [], lossless: true }],
  ['reported as failed but delivered', { entries: [{ ...placed, outcome: 'failed' }, handled] }],
  ['committed but lost', { orders: [], lossless: true }],
  ['receipt spent an attempt', { entries: [{ ...handled, attempt: 2 }] }],
  ['invoice spent an attempt', { invoices: [{ ...invoice, attempt: 2 }] }],
  ['dead-lettered', { deadLetters: ['a'] }],
])('finds a planted fault: %s', (name, planted) => {
  expect(violations({ ...clean, ...planted })).toEqual({ [name]: ['a'] });
});
