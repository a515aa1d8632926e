import { randomUUID } from 'node:crypto';
import { InvalidMessageError } from '../errors.js';
import { describePath } from './payload-path.js';

/** No JSON text starts with this letter. */
const BINARY = 'b';
const MAX_DEPTH = 1000;

/** The stored text of a payload: JSON, or for a Buffer the letter "b" followed by base64. */
export function encodePayload(payload: unknown, maxBytes: number): string {
  if (Buffer.isBuffer(payload)) {
    if (payload.length > maxBytes) throw tooLarge(maxBytes);
    return BINARY + payload.toString('base64');
  }
  const json = new JsonEncoder(maxBytes).encode(payload);
  // A UTF-16 unit takes at most three bytes, so small payloads need no count.
  if (json.length * 3 > maxBytes && Buffer.byteLength(json) > maxBytes) throw tooLarge(maxBytes);
  return json;
}

export function decodePayload(stored: string): unknown {
  return stored[0] === BINARY ? Buffer.from(stored.slice(1), 'base64') : JSON.parse(stored);
}

function tooLarge(maxBytes: number): InvalidMessageError {
  return new InvalidMessageError(`payload is larger than maxPayloadBytes (${maxBytes} bytes)`);
}

/** The built-in kind of an object. Unlike `instanceof`, this holds across realms. */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice('[object '.length, -1);
}

/**
 * Walks a value as JSON.stringify will, refusing what it would damage, and then lets it run.
 * Checking inside a replacer would take JSON.stringify off its fast path.
 */
class JsonEncoder {
  private readonly path: (string | number)[] = [];
  private readonly ancestors: unknown[] = [];
  /** A lower bound, so that the walk of an oversized payload ends early. */
  private bytes = 0;
  private hasNegativeZero = false;

  constructor(private readonly maxBytes: number) {}

  encode(payload: unknown): string {
    try {
      this.check(payload, '', false);
      return this.hasNegativeZero ? stringifyWithNegativeZero(payload) : JSON.stringify(payload);
    } catch (cause) {
      if (cause instanceof InvalidMessageError) throw cause;
      const fault = 'could not be read: a getter or toJSON threw';
      throw new InvalidMessageError(`${describePath(this.path)} ${fault}`, { cause });
    }
  }

  private check(given: unknown, key: string | number, mayBeLeftOut: boolean): void {
    const value = hasToJson(given) ? this.convert(given, key) : given;
    switch (typeof value) {
      case 'string':
        this.bytes += value.length;
        break;
      case 'boolean':
        break;
      case 'number':
        if (!Number.isFinite(value)) this.refuse(`is ${value}, which JSON would turn into null`);
        if (Object.is(value, -0)) this.hasNegativeZero = true;
        break;
      case 'object':
        if (value !== null) this.checkContents(value, given);
        break;
      case 'undefined':
        if (mayBeLeftOut) return;
        return this.refuse('is undefined, which JSON cannot hold: use null');
      case 'bigint':
        return this.refuse('is a BigInt, which JSON cannot hold: convert it to a string');
      default:
        return this.refuse(`is a ${typeof value}, which JSON cannot hold`);
    }
    if (++this.bytes > this.maxBytes) throw tooLarge(this.maxBytes);
  }

  private convert(value: Convertible, key: string | number): unknown {
    if (Buffer.isBuffer(value)) {
      this.refuse('is a Buffer inside JSON: encode it as base64, or make it the whole payload');
    }
    if (value instanceof Date || kindOf(value) === 'Date') {
      if (Number.isNaN(Number(value))) this.refuse('is an invalid Date');
      // Formatting a date is slow, and its text needs no check.
      if (value.toJSON === Date.prototype.toJSON) return '';
    }
    return value.toJSON(String(key));
  }

  /** `source` is the value before `toJSON`, which may make a new object on each turn of a cycle. */
  private checkContents(value: object, source: unknown): void {
    const { ancestors, path } = this;
    if (ancestors.includes(source)) this.refuse('is circular, which JSON cannot hold');
    if (ancestors.push(source) > MAX_DEPTH) this.refuse(`is nested over ${MAX_DEPTH} levels deep`);
    if (Array.isArray(value)) {
      for (let index = 0; index < value.length; index++) {
        path.push(index);
        this.check(value[index], index, false);
        path.pop();
      }
    } else {
      this.requireOrdinary(value);
      for (const key of Object.keys(value)) {
        path.push(key);
        this.check((value as Record<string, unknown>)[key], key, true);
        path.pop();
      }
    }
    ancestors.pop();
  }

  private requireOrdinary(value: object): void {
    const prototype: unknown = Object.getPrototypeOf(value);
    if (prototype === Object.prototype || prototype === null) return;
    const kind = kindOf(value);
    if (kind === 'Object') return;
    this.refuse(`is of type ${kind}, which JSON would damage: ${ADVICE[kind] ?? 'use plain data'}`);
  }

  private refuse(fault: string): never {
    throw new InvalidMessageError(`${describePath(this.path)} ${fault}`);
  }
}

const ADVICE: Readonly<Record<string, string>> = {
  Map: 'convert it with Object.fromEntries',
  Set: 'convert it to an array',
  Promise: 'await it',
  Uint8Array: 'send bytes as base64, or as a Buffer that is the whole payload',
};

interface Convertible {
  toJSON: (key: string) => unknown;
}

/** JSON.stringify also asks a BigInt, to which some apps add the method. */
function hasToJson(value: unknown): value is Convertible {
  return (
    (typeof value === 'object' || typeof value === 'bigint' || typeof value === 'function') &&
    typeof (value as Partial<Convertible> | null)?.toJSON === 'function'
  );
}

/** JSON holds -0 and JSON.parse reads it, but JSON.stringify writes it as 0. */
function stringifyWithNegativeZero(payload: unknown): string {
  const marker = randomUUID();
  const json = JSON.stringify(payload, (_, value: unknown) =>
    Object.is(value, -0) ? marker : value,
  );
  return json.replaceAll(`"${marker}"`, '-0');
}
