import { execFileSync } from 'node:child_process';
import { chownSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { firstValueFrom } from 'rxjs';
import { sql } from '../../lib/postgres/sql.js';
import { type Cluster, createCluster, until } from '../support/index.js';
import { newDatabase, openDatabase } from './open-database.js';

let cluster: Cluster;
const file = (name: string) => join(cluster.dataDirectory, name);

function selfSign(name: string, commonName: string) {
  const request = `req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=${commonName}`;
  const [key, certificate] = [file(`${name}.key`), file(`${name}.crt`)];
  execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', certificate], {
    stdio: 'pipe',
  });
  const { uid, gid } = statSync(cluster.dataDirectory);
  for (const path of [key, certificate]) chownSync(path, uid, gid);
}

function url(userAndHost: string, parameters: string) {
  const query = parameters.replace(/\w+\.(crt|key)/g, (name) => encodeURIComponent(file(name)));
  return `postgres://${userAndHost}:${cluster.port}/postgres?${query}`;
}

beforeAll(async () => {
  cluster = await createCluster();
  await cluster.query(`create role plain login; create role signed login;
    create role secret login password 'p@ss/wörd';
    create role clear login password 'pw'; create role unbound login password 'pw';
    set password_encryption = md5; create role hashed login password 'pw'`);
  await cluster.stop();
  selfSign('server', 'localhost');
  selfSign('client', 'signed');
  const rules = [
    'host all postgres all trust',
    'hostnossl all plain all trust',
    'hostssl all signed all cert',
    'hostssl all secret all scram-sha-256',
    'hostssl all clear all password',
    'hostssl all hashed all md5',
    'hostnossl all unbound all scram-sha-256',
  ];
  writeFileSync(file('pg_hba.conf'), rules.join('\n'));
  await cluster.start({ ssl: 'on', ssl_ca_file: 'client.crt' });
});

it.each([
  ['postgres@127.0.0.1', '', true],
  ['postgres@127.0.0.1', 'sslmode=disable', false],
  ['postgres@127.0.0.1', 'sslmode=allow', false],
  ['postgres@127.0.0.1', 'sslmode=require', true],
  ['postgres@127.0.0.1', 'sslmode=verify-ca&sslrootcert=server.crt', true],
  ['postgres@localhost', 'sslmode=verify-full&sslrootcert=server.crt', true],
  ['plain@127.0.0.1', 'sslmode=prefer', false],
  ['signed@127.0.0.1', 'sslcert=client.crt&sslkey=client.key', true],
  ['secret:p%40ss%2Fwörd@127.0.0.1', 'sslmode=allow', true],
  ['secret:p%40ss%2Fwörd@127.0.0.1', 'channel_binding=require', true],
  ['clear:pw@127.0.0.1', 'channel_binding=prefer', true],
])('connects as %s with %j', async (userAndHost, parameters, ssl) => {
  const database = await openDatabase(url(userAndHost, parameters));
  const own = sql`select ssl from pg_stat_ssl where pid = pg_backend_pid()`;
  expect(await firstValueFrom(database.query(own))).toEqual([{ ssl }]);
  expect(await database.standalone(own.text, [])).toEqual([{ ssl }]);
});

it.each([
  ['postgres@localhost', 'sslmode=verify-full', /self.signed/],
  ['postgres@localhost', 'ssl=true', /self.signed/],
  ['postgres@localhost', 'sslrootcert=system', /self.signed/],
  ['postgres@localhost', 'sslmode=require&sslrootcert=client.crt', /self.signed/],
  ['postgres@localhost', 'sslrootcert=client.crt', /self.signed/],
  ['postgres@127.0.0.1', 'sslmode=verify-full&sslrootcert=server.crt', /does not match/],
  ['plain@127.0.0.1', 'sslmode=require', /pg_hba/],
  ['secret:wrong@127.0.0.1', '', /password authentication failed/],
  ['postgres@127.0.0.1', 'channel_binding=require', /channel_binding=require needs/],
  ['clear:pw@127.0.0.1', 'channel_binding=REQUIRE', /channel_binding=require needs/],
  ['hashed:pw@127.0.0.1', 'channel_binding=require', /channel_binding=require needs/],
  [
    'unbound:pw@127.0.0.1',
    'channel_binding=require&sslmode=disable',
    /channel_binding=require needs/,
  ],
])('refuses to connect as %s with %j', async (userAndHost, parameters, reason) => {
  const [status] = await newDatabase(url(userAndHost, parameters)).probeHosts();
  expect(status).toMatchObject({ role: 'unreachable', error: expect.stringMatching(reason) });
});

it("holds the app's own connections to channel_binding=require too", async () => {
  await cluster.query("create role fickle login password 'pw'");
  const rules = readFileSync(file('pg_hba.conf'), 'utf8');
  const allow = async (method: string) => {
    writeFileSync(file('pg_hba.conf'), `${rules}\nhostssl all fickle all ${method}`);
    const loaded = 'select pg_conf_load_time()::text as at';
    const [before] = await cluster.query(loaded);
    await cluster.query('select pg_reload_conf()');
    await until(async () => (await cluster.query(loaded))[0]?.at !== before?.at);
  };
  await allow('scram-sha-256');
  const database = await openDatabase(url('fickle:pw@127.0.0.1', 'channel_binding=require'), {
    queryTimeout: 500,
  });
  // The heartbeat's open connection keeps the primary known.
  const beating =
    "select from pg_stat_activity where usename = 'fickle' and application_name like '%heartbeat'";
  await until(async () => (await cluster.query(beating)).length);
  await allow('password');
  await expect(database.standalone('select 1', [])).rejects.toThrow(
    /channel_binding=require needs/,
  );
});
