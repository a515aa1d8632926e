import { execFileSync } from 'node:child_process';
import { chownSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { firstValueFrom } from 'rxjs';
import { sql } from '../../lib/postgres/sql.js';
import { type Cluster, createCluster } from '../support/index.js';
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
    create role secret login password 'p@ss/wörd'`);
  await cluster.stop();
  selfSign('server', 'localhost');
  selfSign('client', 'signed');
  const rules = [
    'host all postgres all trust',
    'hostnossl all plain all trust',
    'hostssl all signed all cert',
    'hostssl all secret all scram-sha-256',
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
])('refuses to connect as %s with %j', async (userAndHost, parameters, reason) => {
  const [status] = await newDatabase(url(userAndHost, parameters)).probeHosts();
  expect(status).toMatchObject({ role: 'unreachable', error: expect.stringMatching(reason) });
});
