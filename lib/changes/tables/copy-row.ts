import type { Row } from '../change.js';

/** A deep copy, at a fraction of what `structuredClone` costs. Only the `nested` columns hold objects. */
export function copyRow(row: Row, nested: readonly string[]): Row {
  const copy = { ...row };
  for (const name of nested) {
    const value = row[name];
    if (typeof value === 'object' && Object.hasOwn(row, name)) copy[name] = copyValue(value);
  }
  return copy;
}

/** An instance of any other class, such as an interval, cannot be copied safely and stays shared. */
function copyValue(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (value instanceof Date) return new Date(value.getTime());
  if (Buffer.isBuffer(value)) return Buffer.from(value);
  if (Array.isArray(value)) return value.map(copyValue);
  const plain = Object.getPrototypeOf(value) === Object.prototype;
  return plain ? copyRow(value as Row, Object.keys(value)) : value;
}
