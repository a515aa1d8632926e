import { runInNewContext } from 'node:vm';
import fc from 'fast-check';
import { decodePayload, encodePayload } from '../../lib/encoding/payload-codec.js';
import { InvalidMessageError } from '../../lib/errors.js';
import { anyString } from './any-string.js';

const LIMIT = 2 ** 24;
const seeded = { seed: 20270102, numRuns: 300 };

const roundTrip = (payload: unknown) => decodePayload(encodePayload(payload, LIMIT));

function refusalOf(payload: unknown, limit = LIMIT) {
  try {
    encodePayload(payload, limit);
  } catch (error) {
    expect(error).toBeInstanceOf(InvalidMessageError);
    return (error as Error).message;
  }
  throw new Error('The payload was accepted');
}

const anyJson = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom(null, true, false, -0),
    fc.double({ noNaN: true, noDefaultInfinity: true }),
    anyString,
    fc.array(tie('value'), { maxLength: 4 }),
    fc.dictionary(anyString, tie('value'), { maxKeys: 4 }),
  ),
})).value;

const damaged: [string, unknown, RegExp][] = [
  ['NaN', NaN, /NaN/],
  ['Infinity', -Infinity, /Infinity/],
  ['a BigInt', 10n, /BigInt/],
  ['a function', () => 1, /function/],
  ['a symbol', Symbol('s'), /symbol/],
  ['a Map', new Map([[1, 2]]), /Map/],
  ['a Set', new Set([1]), /Set/],
  ['a subclass of Map', new (class extends Map {})(), /Map/],
  ['a RegExp', /x/, /RegExp/],
  ['an Error', Object.assign(new Error('x'), { code: 1 }), /Error/],
  ['a Promise', Promise.resolve(1), /Promise.*await/],
  ['an invalid Date', new Date(NaN), /invalid Date/],
  ['a Uint8Array', new Uint8Array(2), /Uint8Array/],
  ['a Float64Array', new Float64Array(2), /Float64Array/],
  ['an ArrayBuffer', new ArrayBuffer(2), /ArrayBuffer/],
  ['URLSearchParams', new URLSearchParams('a=1'), /URLSearchParams/],
  ['an iterator', [1].values(), /Iterator/],
  ['a Map from toJSON', { toJSON: () => new Map() }, /Map/],
  ['a Map of another realm', runInNewContext('new Map()'), /Map/],
  ['an Error of another realm', runInNewContext('new TypeError()'), /Error/],
  ['an invalid Date of another realm', runInNewContext('new Date(NaN)'), /invalid Date/],
];

describe('a payload', () => {
  it('comes back exactly if it is JSON, through text that PostgreSQL keeps unchanged', () => {
    fc.assert(
      fc.property(anyJson, (payload) => {
        const stored = encodePayload(payload, LIMIT);
        expect(stored.includes('\0') || stored.includes('\n')).toBe(false);
        expect(decodePayload(Buffer.from(stored).toString())).toEqual(payload);
      }),
      seeded,
    );
  });

  it('comes back exactly if it is a Buffer', () => {
    fc.assert(
      fc.property(fc.uint8Array(), (bytes) => {
        expect(roundTrip(Buffer.from(bytes))).toStrictEqual(Buffer.from(bytes));
      }),
      seeded,
    );
  });

  it.each([[[]], ['123'], ['bAAAA'], [''], [null], [0], [-0], [false], ['\0'], ['\ud83d']])(
    'of %j is not mistaken for another',
    (payload) => expect(roundTrip(payload)).toStrictEqual(payload),
  );

  it('has toJSON applied, with the key that JSON.stringify passes', () => {
    const keyed = { toJSON: (key: string) => key };
    const tags = Object.assign(new Set(['a']), { toJSON: () => ['a'] });
    expect(
      roundTrip({ at: new Date(0), url: new URL('http://localhost/'), list: [keyed], keyed, tags }),
    ).toEqual({
      at: '1970-01-01T00:00:00.000Z',
      url: 'http://localhost/',
      list: ['0'],
      keyed: 'keyed',
      tags: ['a'],
    });
  });

  it('may hold a BigInt once the app has given BigInt a toJSON', () => {
    Object.defineProperty(BigInt.prototype, 'toJSON', {
      configurable: true,
      value(this: bigint) {
        return String(this);
      },
    });
    try {
      expect(roundTrip({ id: 2n ** 64n })).toEqual({ id: '18446744073709551616' });
    } finally {
      Reflect.deleteProperty(BigInt.prototype, 'toJSON');
    }
  });

  it('loses only its undefined properties', () => {
    expect(encodePayload({ a: undefined, b: { toJSON() {} }, c: 1 }, LIMIT)).toBe('{"c":1}');
  });

  it('may be a class instance, an object of another realm, or hold one object twice', () => {
    class Order {
      id = 1;
      total() {}
    }
    const shared = runInNewContext('({ list: [new Date(0)] })');
    const arrived = { list: ['1970-01-01T00:00:00.000Z'] };
    expect(roundTrip([new Order(), shared, shared])).toEqual([{ id: 1 }, arrived, arrived]);
  });

  it('keeps a property named __proto__ as data', () => {
    const arrived = roundTrip(JSON.parse('{"__proto__":{"admin":true}}')) as object;
    expect(Object.keys(arrived)).toEqual(['__proto__']);
    expect('admin' in arrived).toBe(false);
  });
});

describe('a refusal', () => {
  it.each(damaged)('names %s and its path', (_, value, kind) => {
    expect(refusalOf(value)).toMatch(kind);
    expect(refusalOf({ items: [0, { 'unit price': value }] })).toMatch(
      /^payload\.items\[1\]\["unit price"\] is /,
    );
  });

  it('finds a damaged value at any depth, and quotes none of its neighbours', () => {
    const steps = fc.array(fc.oneof(fc.nat(3), fc.constantFrom('a', 'b_1')), { maxLength: 8 });
    fc.assert(
      fc.property(steps, fc.constantFrom(...damaged), anyJson, (path, [, value], sibling) => {
        const payload = path.reduceRight(
          (inner, step) =>
            typeof step === 'number'
              ? [...Array<string>(step).fill('s3cret'), inner]
              : { sibling, password: 's3cret', [step]: inner },
          value,
        );
        const where = path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${step}`));
        const message = refusalOf(payload);
        expect(message.split(' ')[0]).toBe(`payload${where.join('')}`);
        expect(message).not.toContain('s3cret');
      }),
      seeded,
    );
  });

  it('covers undefined wherever it is not a property', () => {
    expect(refusalOf(undefined)).toMatch(/^payload is undefined/);
    expect(refusalOf([1, undefined])).toMatch(/^payload\[1\] is undefined/);
    expect(refusalOf({ holes: Array(1) })).toMatch(/^payload\.holes\[0\] is undefined/);
  });

  it('covers a Buffer inside JSON, which would arrive as an object', () => {
    expect(refusalOf({ file: Buffer.from('x') })).toMatch(/^payload\.file is a Buffer.*base64/);
  });

  it('covers a cycle, also one that runs through toJSON', () => {
    const order: Record<string, unknown> = {};
    order.lines = [{ order }];
    expect(refusalOf(order)).toMatch(/^payload\.lines\[0\]\.order is circular/);
    const entity: object = { toJSON: () => ({ parent: entity }) };
    expect(refusalOf(entity)).toMatch(/^payload\.parent is circular/);
  });

  it('covers endless nesting, in a short message', () => {
    const endless = (): object => ({ toJSON: () => ({ next: endless() }) });
    expect(refusalOf(endless())).toMatch(/^.{0,120} is nested over 1000 levels deep$/);
  });

  it('covers a getter that throws, without its text', () => {
    const payload = {
      get card() {
        throw new Error('s3cret');
      },
    };
    expect(refusalOf(payload)).toBe('payload.card could not be read: a getter or toJSON threw');
  });

  it('comes at exactly one byte past the limit', () => {
    fc.assert(
      fc.property(anyJson, (payload) => {
        const bytes = Buffer.byteLength(encodePayload(payload, LIMIT));
        expect(Buffer.byteLength(encodePayload(payload, bytes))).toBe(bytes);
        expect(refusalOf(payload, bytes - 1)).toContain('maxPayloadBytes');
      }),
      seeded,
    );
    expect(decodePayload(encodePayload(Buffer.alloc(9), 9))).toHaveLength(9);
    expect(refusalOf(Buffer.alloc(10), 9)).toContain('maxPayloadBytes (9 bytes)');
  });

  it('comes without expanding a small object that stands for an enormous text', () => {
    let payload: unknown = 'x';
    for (let i = 0; i < 60; i++) payload = [payload, payload];
    expect(refusalOf(payload, 10_000)).toContain('maxPayloadBytes');
  });
});
