import { fork } from 'node:child_process';
import { onCleanup } from '../../test/support/index.js';
import { TestProcess } from '../../test/support/process.js';

export const ADDRESSES = { servers: '192.0.2.1', apps: '192.0.2.2' };

export function spawnInNamespace<Message>(namespace: string, file: string, args: string[] = []) {
  const imports = ['--import', 'tsx', '--import', './test/support/exit-with-parent.js'];
  const execArgv = ['netns', 'exec', namespace, process.execPath, ...imports];
  const spawned = new TestProcess<Message>(
    fork(file, args, { execPath: 'ip', execArgv, silent: true }),
  );
  onCleanup(() => spawned.kill());
  return spawned;
}
