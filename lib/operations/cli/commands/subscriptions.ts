import type { SubscriptionStats } from '../../admin/stats.js';
import { counted, formatAge } from '../../text/quantities.js';
import type { Command } from '../command.js';
import { findSubscription } from './filter-flags.js';

const pause: Command = {
  name: 'pause',
  operands: ['<name>'],
  summary: 'Stop all instances from claiming for a subscription',
  async run({ operands: [name = ''], target }) {
    await (await target.admin()).pause(name);
    return {
      data: { name, paused: true },
      text: [`Paused "${name}". What is claimed already will finish`],
    };
  },
};

const resume: Command = {
  name: 'resume',
  operands: ['<name>'],
  summary: 'Let a paused subscription go on',
  async run({ operands: [name = ''], target }) {
    await (await target.admin()).resume(name);
    return { data: { name, paused: false }, text: [`Resumed "${name}"`] };
  },
};

const rename: Command = {
  name: 'rename',
  operands: ['<from>', '<to>'],
  summary: 'Rename a subscription, with its backlog',
  async run({ operands: [from = '', to = ''], target }) {
    await (await target.admin()).rename(from, to);
    return { data: { from, to }, text: [`Renamed "${from}" to "${to}"`] };
  },
};

const unsubscribe: Command = {
  name: 'unsubscribe',
  operands: ['<name>'],
  summary: 'Remove a subscription, or one of its topics',
  flags: ['topic', 'discard'],
  async run({ operands: [name = ''], flags: { topic, discard }, target, terminal }) {
    const admin = await target.admin();
    const what = topic === undefined ? `subscription "${name}"` : `topic "${topic}" from "${name}"`;
    const stats = await findSubscription(admin, name);
    const loss = discard
      ? ` and delete ${topic === undefined ? backlogOf(stats) : 'its messages'}`
      : '';
    await terminal.confirm(`Remove ${what} (last seen ${formatAge(stats.lastSeenAt)})${loss}?`);
    const discarded = await terminal.withProgress('Discarded', (progress) =>
      admin.unsubscribe(name, { topic, discard, ...progress }),
    );
    return {
      data: { name, topic, discarded },
      text: [`Removed ${what}, and discarded ${counted(discarded, 'message')}`],
    };
  },
};

export const subscriptionCommands: readonly Command[] = [pause, resume, rename, unsubscribe];

function backlogOf({ ready, delayed, running, dead, estimated }: SubscriptionStats): string {
  return `${counted(ready + delayed + running, 'pending message', estimated)} and ${counted(dead, 'dead letter', estimated)}`;
}
