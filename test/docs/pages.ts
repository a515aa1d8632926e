import { readdirSync } from 'node:fs';
import { join } from 'node:path';

export const topicPages = readdirSync('docs', { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.md'))
  .map((name) => join('docs', name));

export const pages = [
  'README.md',
  'CONTRIBUTING.md',
  'CHANGELOG.md',
  join('sample', 'README.md'),
  ...topicPages,
];
