import type { OutboxEvent } from '../../../lib/index.js';
import { spawnProcess, type TestProcess } from '../../support/index.js';
import type { Definition } from '../stage/index.js';
import type { Behaviour } from './behaviours.js';

export type Report =
  | { type: 'ready'; port: number }
  | { type: 'started' | 'aborted' | 'freezing' | 'requested'; payload?: unknown }
  | { type: 'ended'; payload: unknown; error?: string }
  | Extract<OutboxEvent, { type: 'lease-lost' }>;

export type Worker = TestProcess<Report>;

/** An instance of the app in a process of its own, which a test can kill or freeze. */
export function spawnWorker(url: string, behaviour: Behaviour, definition: Definition): Worker {
  return spawnProcess(new URL('./worker.ts', import.meta.url), {
    WORKER: JSON.stringify({ url, behaviour, definition }),
  });
}

export function reported(worker: Worker, type: Report['type']): Promise<Report> {
  return worker.waitFor((report) => report.type === type);
}

export function startedIn(worker: Worker): unknown[] {
  return worker.messages.flatMap((report) => (report.type === 'started' ? [report.payload] : []));
}
