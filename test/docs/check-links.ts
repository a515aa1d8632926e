// Checks that each relative link and anchor of the manual resolves, and that the README leads to
// every page. Links to other sites are not fetched.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pages, topicPages } from './pages.js';

interface Link {
  page: string;
  line: number;
  file: string;
  anchor: string | undefined;
}

const links = pages.flatMap(linksOf);
const faults = [
  ...links.flatMap(faultsOf),
  ...topicPages
    .filter((topic) => !links.some(({ page, file }) => page === 'README.md' && file === topic))
    .map((topic) => `README.md: no link to ${topic}`),
];
for (const fault of faults) console.error(fault);
console.log(`${links.length} links in ${pages.length} pages, ${faults.length} errors`);
process.exitCode = faults.length === 0 && links.length > 0 ? 0 : 1;

function faultsOf({ page, line, file, anchor }: Link): string[] {
  if (!existsSync(file)) return [`${page}:${line}: there is no ${file}`];
  if (anchor === undefined || anchorsOf(file).includes(anchor)) return [];
  return [`${page}:${line}: ${file} has no heading #${anchor}`];
}

function linksOf(page: string): Link[] {
  const text = proseOf(page);
  return [...text.matchAll(/\]\((?![a-z]+:)([^)#]*)(?:#([^)]*))?\)/g)].map(
    ({ index, 1: path, 2: anchor }) => ({
      page,
      line: text.slice(0, index).split('\n').length,
      file: path ? join(dirname(page), path) : page,
      anchor,
    }),
  );
}

/** As GitHub derives them from the headings. */
function anchorsOf(page: string): string[] {
  return [...proseOf(page).matchAll(/^#+ (.+)$/gm)].map(({ 1: heading = '' }) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
}

/** Code blocks are emptied, and keep their line breaks so that line numbers hold. */
function proseOf(page: string): string {
  return readFileSync(page, 'utf8').replace(/^ *```[^]*?^ *```/gm, (block) =>
    block.replace(/[^\n]/g, ''),
  );
}
