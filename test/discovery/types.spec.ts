import { fileURLToPath } from 'node:url';
import ts from 'typescript';

const pathOf = (name: string) => fileURLToPath(new URL(name, import.meta.url));
const files = ['types/topics.ts', 'types/publishing.ts', 'types/handlers.ts'].map(pathOf);

const { config } = ts.readConfigFile(pathOf('../../tsconfig.json'), (path) =>
  ts.sys.readFile(path),
);
const { options } = ts.convertCompilerOptionsFromJson(config.compilerOptions, pathOf('../..'));
const program = ts.createProgram(files, options);

// A line that must not compile is under @ts-expect-error, which is itself an error if it does.
it.each(files.map((file) => [file.split(/[\\/]/).at(-1), file]))(
  'the compiler accepts and refuses what %s says',
  (_, file) => {
    const diagnostics = ts.getPreEmitDiagnostics(program, program.getSourceFile(file));
    expect(ts.formatDiagnostics(diagnostics, ts.createCompilerHost(options))).toBe('');
  },
);
