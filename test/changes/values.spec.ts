import fc from 'fast-check';
import pg from 'pg';
import { until } from '../support/index.js';
import { Copy } from './support/copy.js';
import { Stage } from './support/stage.js';

const text = fc
  .string({
    unit: fc.oneof(
      fc.constantFrom('"', "'", '\\', ',', '{', '\n', ' '),
      fc.string({ unit: 'binary', minLength: 1, maxLength: 1 }),
    ),
  })
  .map((value) => value.replaceAll('\0', ''));
const instant = fc
  .date({ min: new Date('0001-01-02'), max: new Date('9999-12-30'), noInvalidDate: true })
  .map((date) => date.toISOString());
const moment = fc.oneof(instant, fc.constantFrom('infinity', '-infinity', '0044-03-15 BC'));
const int = fc.integer().map(String);
const json = fc.json({ maxDepth: 2 });

/** Each type, and its values in PostgreSQL's input syntax. */
const TYPES: Record<string, fc.Arbitrary<string>> = {
  bool: fc.constantFrom('t', 'f'),
  int2: fc.integer({ min: -32768, max: 32767 }).map(String),
  int4: int,
  int8: fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n).map(String),
  float4: fc.float().map(String),
  float8: fc.double().map(String),
  numeric: fc.oneof(fc.double().map(String), int),
  money: int,
  text: fc.oneof(
    text,
    text.map((value) => value.repeat(2000)),
  ),
  'char(300)': text,
  bytea: fc.uint8Array().map((bytes) => `\\x${Buffer.from(bytes).toString('hex')}`),
  uuid: fc.uuid(),
  date: moment,
  timestamp: moment,
  timestamptz: moment,
  timetz: instant.map((value) => value.slice(11)),
  interval: fc.tuple(fc.nat(999), int).map(([months, ms]) => `${months} months ${ms} milliseconds`),
  json,
  jsonb: json,
  inet: fc.oneof(fc.ipV4(), fc.ipV6()),
  point: fc.tuple(int, int).map(([x, y]) => `(${x},${y})`),
  varbit: fc.nat().map((n) => n.toString(2)),
  tstzrange: instant.map((from) => `[${from},)`),
  mood: fc.constantFrom('sad', 'so "so"'),
  amount: int,
  nested_amount: int,
  pair: int.map((n) => `(${n},"a, b")`),
};

const column = fc
  .tuple(fc.constantFrom(...Object.keys(TYPES)), fc.boolean())
  .map(([type, array]) => {
    const value = fc.option(TYPES[type] as fc.Arbitrary<string>);
    return {
      type: array ? `${type}[]` : type,
      value: array ? fc.option(fc.array(value, { maxLength: 3 })) : value,
    };
  });
const table = fc.array(column, { minLength: 15, maxLength: 30, size: 'max' }).chain((columns) =>
  fc.record({
    types: fc.constant(columns.map(({ type }) => type)),
    rows: fc.array(fc.tuple(...columns.map(({ value }) => value)), { minLength: 8, maxLength: 8 }),
  }),
);

test('random types and values give the same row in a change, in a snapshot and in a query', async () => {
  const stage = await Stage.create();
  await stage.query(`
    alter database ${stage.name} set timezone = 'Asia/Kathmandu';
    create type mood as enum ('sad', 'so "so"');
    create domain amount as int4;
    create domain nested_amount as amount;
    create type pair as (n int, s text)`);
  const client = new pg.Client(stage.db.url);
  await client.connect();
  const { stream } = await stage.start({ keeper: [new Copy(), ['a']] });
  let tables = 0;

  const property = fc.asyncProperty(table, async ({ types, rows }) => {
    const name = `t${tables++}`;
    await client.query(`create table ${name} (id int primary key, ${types.map((type, n) => `c${n} ${type}`).join()});
      alter table ${name} replica identity full`);
    const [streamed, built] = [new Copy(), new Copy()];
    await stream.join({ name, tables: [{ name, oldRow: true }] }, streamed);
    await until(() => streamed.rebuilds);
    for (const [id, values] of rows.entries()) {
      await client.query(
        `insert into ${name} values (${id}, ${values.map((_, n) => `$${n + 1}`).join()})`,
        values,
      );
    }
    const queried = (await client.query(`select * from ${name} order by id`)).rows;
    await stream.join({ name: `${name} again`, tables: [name] }, built);
    await until(() => built.rebuilds);
    expect(built.rows(name)).toEqual(queried);

    await client.query(`update ${name} set id = id; delete from ${name}`);
    await until(() => streamed.changes.length === rows.length * 3);
    const of = (op: string) =>
      streamed.changes
        .filter((change) => change.op === op)
        .sort((a, b) => Number(a.key.id) - Number(b.key.id));
    expect(of('insert').map(({ row }) => row)).toEqual(queried);
    expect(of('update').map(({ row }) => row)).toEqual(queried);
    expect(of('delete').map(({ oldRow }) => oldRow)).toEqual(queried);
    for (const member of [name, `${name} again`]) await stream.leave(member, { forget: true });
  });
  await fc
    .assert(property, { seed: 5, numRuns: 15, endOnFailure: true })
    .finally(() => client.end());
});
