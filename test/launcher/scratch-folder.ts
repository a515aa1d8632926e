import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync } from 'node:fs';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

// Waits for the end of its input, which also comes when its parent is interrupted or killed.
const JANITOR = `
  read -r _
  if read -r pid < "$1/data/postmaster.pid"; then
    kill -QUIT "$pid"; kill -CONT "$pid"
    for _ in $(seq 100); do [ -e "$1/data/postmaster.pid" ] || break; sleep 0.1; done
  fi
  rm -rf "$1"`;

export interface ScratchFolder {
  readonly path: string;
  remove(): Promise<void>;
}

/** A cluster's folder. It goes, with any server running in it, however this process ends. */
export function createScratchFolder(owner?: { uid: number; gid: number }): ScratchFolder {
  const path = mkdtempSync(join(tmpdir(), 'outbox-pg-'));
  if (owner) chownSync(path, owner.uid, owner.gid);
  const janitor = spawn('sh', ['-c', JANITOR, 'janitor', path], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  const exited = once(janitor, 'exit');
  janitor.unref();
  (janitor.stdin as Socket).unref();
  return {
    path,
    async remove(): Promise<void> {
      janitor.ref();
      janitor.stdin.destroy();
      await exited;
    },
  };
}
