import fc from 'fast-check';
import { InvalidOptionsError } from '../../lib/errors.js';
import { hostLabel, resolveHosts } from '../../lib/postgres/hosts.js';

const resolve = (connectionString: string) => resolveHosts({ connectionString });
const labels = (text: string) => resolve(text).map(hostLabel);

const environment = process.env;
beforeEach(() => void (process.env = {}));
afterEach(() => void (process.env = environment));

describe('host lists', () => {
  it.each([
    ['postgres://a/db', ['a:5432']],
    ['postgresql://u:p@a:1,b,c:3/db', ['a:1', 'b:5432', 'c:3']],
    ['postgres://[::1]:1,[fe80::1%25eth0]/db', ['[::1]:1', '[fe80::1%eth0]:5432']],
    ['postgres://a:1, b:2/db', ['a:1', 'b:2']],
    ['postgres:///db?host=a,b&port=7', ['a:7', 'b:7']],
    ['postgres://u@ignored/db?host=/run/postgresql', ['/run/postgresql:5432']],
    ['postgres://%2Frun%2Fpostgresql:6/db', ['/run/postgresql:6']],
    ['postgres://', ['localhost:5432']],
    ['postgres://a?user=me@corp', ['a:5432']],
    ['host=a,b port=1,2 dbname=db', ['a:1', 'b:2']],
    ['hostaddr=10.0.0.1', ['10.0.0.1:5432']],
    [' "postgres://a:1/db"\n', ['a:1']],
    ['POSTGRES://a:1/db', ['a:1']],
    ['jdbc:postgresql://a:1,b:2/db', ['a:1', 'b:2']],
    ['postgresql+asyncpg://a:1/db', ['a:1']],
    ['postgres://a/db?schema=public&pgbouncer=true&connection_limit=1', ['a:5432']],
    ['postgres://a,b/db?target_session_attrs=read-write', ['a:5432', 'b:5432']],
  ])('reads %j', (text, expected) => expect(labels(text)).toEqual(expected));

  it.each(['p@ss', 'p:ss', 'p#ss', 'p?ss', '100%', 'a%zz', 'a+b', 'a b', 'a,b', 'pä[s]'])(
    'takes the unescaped password %j as typed',
    (password) => {
      const [host, ...others] = resolve(`postgres://me:${password}@a:1/db?sslmode=disable`);
      expect(host).toMatchObject({ host: 'a', config: { user: 'me', password, database: 'db' } });
      expect(others).toEqual([]);
    },
  );

  it('reads parameters in either spelling', () => {
    const url = 'postgres://a/db?connectTimeout=3&sslMode=Disable&options=-c+a%3Db&password=a+b';
    expect(resolve(url)[0]).toMatchObject({
      connectTimeoutMs: 3000,
      tls: [false],
      config: { options: '-c a=b', password: 'a+b' },
    });
  });

  it('never waits for ever', () => {
    expect(resolve('postgres://a?connect_timeout=0')[0]!.connectTimeoutMs).toBe(10_000);
  });

  it('lays `connection` over the URL, and the URL over the environment', () => {
    process.env = { PGHOST: 'e1,e2', PGPORT: '9' };
    const password = () => 'token';
    const connection = { password, port: 2, ssl: true, user: undefined };
    expect(resolveHosts({ connectionString: 'postgres://u:p@a:1/db', connection })).toMatchObject([
      { host: 'a', port: 2, tls: [true], config: { user: 'u', password } },
    ]);
    expect(labels('postgres:///db')).toEqual(['e1:9', 'e2:9']);
  });

  it.each([
    ['mysql://u:secret@a/db', 'postgres://'],
    ['u:secret@a/db', 'postgres://'],
    ['DATABASE_URL=postgres://u:secret@a/db', 'URL alone'],
    ['postgres://u:secret/x@a/db', '%2F'],
    ['postgres://u:123/secret@a/db', '%2F'],
    ['postgres://u:123?secret=x@a/db', '%3F'],
    ['postgres://u:secret@::1/db', '[::1]:5432'],
    ['postgres://u:secret@a:99999/db', '1 to 65535'],
    ['postgres://u:secret%00@a/db', 'NUL'],
    ['postgres://u:secret@a/db?sslmode', 'name=value'],
    ['postgres://u:secret@a/db?sslmode=yes', 'verify-full'],
    ['postgres://u:secret@a/db?sslmod=require', '"sslmod"'],
    ['postgres://u:secret@a/db?sslmode=verify-ca', 'sslrootcert'],
    ['postgres://u:secret@a/db?sslrootcert=missing.pem', 'missing.pem'],
    ['postgres://u:secret@a/db?target_session_attrs=standby', 'only the primary'],
    ['postgres://u:secret@a/db?connect_timeout=soon', 'seconds'],
    ['postgres://u:secret@a/db?require_auth=scram-sha-256', 'require_auth'],
    ['host=a,b,c port=1,2 password=secret', '3 hosts and 2 ports'],
    ["host=a password='secret", 'keyword=value'],
  ])('refuses %j', (text, hint) => {
    expect(() => resolve(text)).toThrow(InvalidOptionsError);
    expect(() => resolve(text)).toThrow(hint);
    expect(() => resolve(text)).not.toThrow('secret');
  });
});

describe('any connection string', () => {
  const run = { seed: 5432, numRuns: 2000 };
  const text = fc.string({ unit: 'grapheme', minLength: 1 }).filter((s) => !s.includes('\0'));
  const port = fc.integer({ min: 1, max: 65_535 });
  const host = fc.record({ host: fc.oneof(fc.domain(), fc.ipV4(), fc.ipV6()), port });
  const settings = fc.record({
    hosts: fc.array(host, { minLength: 1, maxLength: 4 }),
    user: text,
    password: text,
    database: text,
  });
  type Settings = typeof settings extends fc.Arbitrary<infer T> ? T : never;

  const asUrl = ({ hosts, user, password, database }: Settings) => {
    const [u, p, d] = [user, password, database].map(encodeURIComponent);
    return `postgres://${u}:${p}@${hosts.map(hostLabel).join()}/${d}`;
  };
  const asKeywords = ({ hosts, user, password, database }: Settings) => {
    const [u, p, d] = [user, password, database].map((s) => `'${s.replace(/['\\]/g, '\\$&')}'`);
    const [names, ports] = [hosts.map((h) => h.host).join(), hosts.map((h) => h.port).join()];
    return `host=${names} port = ${ports} user=${u} password=${p} dbname=${d}`;
  };

  it.each([asUrl, asKeywords])('gives back what was written into it (%#)', (write) => {
    const roundTrip = ({ hosts, ...config }: Settings) => {
      const expected = hosts.map((entry) => ({ ...entry, config: { ...config } }));
      expect(resolve(write({ hosts, ...config }))).toMatchObject(expected);
    };
    fc.assert(fc.property(settings, roundTrip), { ...run, numRuns: 300 });
  });

  it('is read or refused, and never shows the password as a host or in an error', () => {
    const piece = fc.constantFrom(...":/?@#&=,[]% \\'1a".split(''), 'ssl', 'secret', '%00');
    const noise = fc.array(piece, { maxLength: 6 }).map((pieces) => pieces.join(''));
    const check = (before: string, after: string) => {
      let shown: string;
      try {
        shown = labels(`postgres://u:${before}secret${after}@a:1/db`).join();
      } catch (error) {
        expect(error).toBeInstanceOf(InvalidOptionsError);
        shown = (error as Error).message;
      }
      expect(shown).not.toContain('secret');
    };
    fc.assert(fc.property(noise, noise, check), { ...run, numRuns: 20_000 });
  });
});
