import { spawnProcess, type TestProcess } from '../../test/support/index.js';
import type { Commands } from './instance-process.js';
import type { Entry } from './ledger.js';

export const INSTANCE_FILE = 'test-dr/harness/instance-process.ts';

/** An app in a process of its own. A process serves drill after drill, with a new app for each. */
export class Instance {
  private calls = 0;

  constructor(readonly process: TestProcess<Entry> = spawnProcess(INSTANCE_FILE)) {}

  async call<Name extends keyof Commands>(name: Name, ...args: Parameters<Commands[Name]>) {
    if (this.calls === 0) await this.reply(0);
    const call = ++this.calls;
    this.process.send({ call, name, args });
    return (await this.reply(call)) as Awaited<ReturnType<Commands[Name]>>;
  }

  private async reply(call: number) {
    const reply = await this.process.waitFor((m) => m.kind === 'reply' && m.call === call);
    const { result, error } = reply as Extract<Entry, { kind: 'reply' }>;
    if (error) throw new Error(error);
    return result;
  }
}

export function spawnInstances(count: number) {
  return Array.from({ length: count }, () => new Instance());
}
