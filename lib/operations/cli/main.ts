#!/usr/bin/env node
import { runCli } from './run-cli.js';

// A reader such as `head` may close the pipe early.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error;
});

void runCli(process.argv.slice(2), process).then((exitCode) => {
  process.exitCode = exitCode;
});
