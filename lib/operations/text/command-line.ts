import { shellWord } from './printable.js';

/** Writes a call of the command line that can be pasted as it is. */
export type CommandLine = (...words: string[]) => string;

export function commandLine(schemaName: string): CommandLine {
  const schema = schemaName === 'outbox' ? [] : ['--schema', schemaName];
  return (...words) => ['npx nestjs-pg-outbox', ...[...words, ...schema].map(shellWord)].join(' ');
}
