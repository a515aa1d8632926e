import { requireNamed } from '../../admin/errors.js';
import { formatBytes } from '../../text/quantities.js';
import type { Command } from '../command.js';

const rebuild: Command = {
  name: 'rebuild',
  operands: ['<name>'],
  summary: 'Have a change subscriber rebuilt',
  async run({ operands: [name = ''], target }) {
    await (await target.admin()).rebuild(name);
    return {
      data: { name, requested: true },
      text: [`Asked for a rebuild of "${name}". Follow it with: ${target.commandLine('status')}`],
    };
  },
};

const dropSlot: Command = {
  name: 'drop-slot',
  operands: ['<name>'],
  summary: 'Drop the replication slot of a change stream that is gone',
  async run({ operands: [name = ''], target, terminal }) {
    const admin = await target.admin();
    const slot = requireNamed('change stream', name, (await admin.stats()).slots);
    await terminal.confirm(
      `Drop the slot "${name}" and its ${formatBytes(slot.retainedBytes ?? 0)} of WAL? Its change subscribers rebuild if they return.`,
    );
    await admin.dropSlot(name);
    return {
      data: { name, dropped: true },
      text: [`Dropped the slot "${name}". Its publication stays, and holds no WAL`],
    };
  },
};

export const changeCommands: readonly Command[] = [rebuild, dropSlot];
