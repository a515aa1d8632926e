// Compiles each ```ts block of the manual as a module of its own, against the built declarations.
import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import ts from 'typescript';
import { pages } from './pages.js';

interface Example {
  page: string;
  firstLine: number;
  code: string;
}

// The examples pretend to live there, so that they can import the ORMs and brokers that it installs.
const HOME = resolve('test/ecosystem');

const examples = new Map(
  pages.flatMap(examplesOf).map((example, index) => [join(HOME, `example-${index}.mts`), example]),
);

const options: ts.CompilerOptions = {
  strict: true,
  noEmit: true,
  skipLibCheck: true,
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
  isolatedModules: true,
  target: ts.ScriptTarget.ES2023,
  module: ts.ModuleKind.NodeNext,
  types: ['node', 'jest'],
  paths: publishedTypes(),
};
const host = ts.createCompilerHost(options);
host.readFile = (path) => examples.get(path)?.code ?? ts.sys.readFile(path);

const diagnostics = ts.getPreEmitDiagnostics(ts.createProgram([...examples.keys()], options, host));
for (const diagnostic of diagnostics) {
  const message = ts.flattenDiagnosticMessageText(diagnostic.messageText, '\n');
  console.error(`${locate(diagnostic)}: ${message}`);
}
console.log(`${examples.size} examples in ${pages.length} pages, ${diagnostics.length} errors`);
process.exitCode = diagnostics.length === 0 && examples.size > 0 ? 0 : 1;

function examplesOf(page: string): Example[] {
  const text = readFileSync(page, 'utf8');
  const blocks = text.matchAll(/^ *```(?:ts|typescript)\b.*\n([^]*?)^ *```/gm);
  return [...blocks].map(({ index, 1: code = '' }) => ({
    page,
    firstLine: text.slice(0, index).split('\n').length + 1,
    code,
  }));
}

function publishedTypes(): Record<string, string[]> {
  const { name, exports } = JSON.parse(readFileSync('package.json', 'utf8')) as {
    name: string;
    exports: Record<string, { import?: { types: string } }>;
  };
  return Object.fromEntries(
    Object.entries(exports).flatMap(([subpath, entry]) =>
      entry.import ? [[name + subpath.slice(1), [resolve(entry.import.types)]]] : [],
    ),
  );
}

function locate({ file, start = 0 }: ts.Diagnostic): string {
  if (!file) return 'compiler options';
  const { page = file.fileName, firstLine = 1 } = examples.get(file.fileName) ?? {};
  return `${page}:${firstLine + file.getLineAndCharacterOfPosition(start).line}`;
}
