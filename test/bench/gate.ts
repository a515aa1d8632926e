// Fails when a message costs the database more than it did. It counts, so any machine will do.
import { readFileSync, writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { Cluster, TEST_SETTINGS } from '../launcher/index.js';
import { compare } from './gate/compare.js';
import { measureCounts } from './gate/measure.js';

const BASELINE = new URL('gate/baseline.json', import.meta.url);
const { values } = parseArgs({ options: { update: { type: 'boolean' } } });

// Vacuum writes WAL at times of its own choosing.
const cluster = await Cluster.create({ settings: { ...TEST_SETTINGS, autovacuum: 'off' } });
const counts = await measureCounts(cluster).finally(() => cluster.destroy());
if (values.update) writeFileSync(BASELINE, `${JSON.stringify(counts, null, 2)}\n`);

const comparisons = compare(counts, JSON.parse(readFileSync(BASELINE, 'utf8')));
const failed = comparisons.filter(({ verdict }) => verdict !== 'ok').length;
console.table(comparisons);
if (failed > 0) console.log('If the change is meant, run: npm run bench:gate -- --update');
console.log(`${comparisons.length - failed} passed, ${failed} failed`);
process.exit(failed > 0 ? 1 : 0);
