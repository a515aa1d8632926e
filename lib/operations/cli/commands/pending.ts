import type { PendingMessage, PendingState } from '../../admin/messages.js';
import { counted, formatDue } from '../../text/quantities.js';
import type { Command } from '../command.js';
import { ExitCode } from '../exit.js';
import { table } from '../table.js';
import {
  adminAndFilter,
  FILTER_FLAGS,
  nextPageHint,
  paging,
  requireSelection,
} from './filter-flags.js';
import { messageColumns, messageData } from './message-text.js';

const pending: Command = {
  name: 'pending',
  operands: ['[ids...]'],
  summary: 'List messages that are not yet handled, oldest first',
  flags: [...FILTER_FLAGS, 'state', 'offset'],
  async run(invocation) {
    const { flags } = invocation;
    const [admin, filter] = await adminAndFilter(invocation);
    const messages = await admin.pending({
      ...filter,
      ...paging(flags),
      state: flags.state as PendingState | undefined,
    });
    const columns = messageColumns<PendingMessage>({
      state: ({ state }) => state,
      due: ({ dueAt }) => formatDue(dueAt),
    });
    return {
      data: messages.map(messageData),
      text:
        messages.length === 0
          ? ['No pending messages']
          : [...table(messages, columns), ...nextPageHint(flags, messages.length)],
    };
  },
};

const retryNow: Command = {
  name: 'retry-now',
  operands: ['[ids...]'],
  summary: 'End the wait of retries; of delayed messages only by id or --state',
  flags: [...FILTER_FLAGS, 'state', 'all'],
  async run(invocation) {
    requireSelection(invocation);
    const [admin, filter] = await adminAndFilter(invocation);
    const state = (invocation.flags.state ?? (filter.ids ? undefined : 'retrying')) as
      PendingState | undefined;
    const count = await invocation.terminal.withProgress('Made due', (progress) =>
      admin.retryNow({ ...filter, state }, progress),
    );
    return {
      data: { count },
      text: [count === 0 ? 'No waiting message matches' : `Made ${counted(count, 'message')} due`],
      exitCode: count === 0 && filter.ids ? ExitCode.failed : ExitCode.done,
    };
  },
};

export const pendingCommands: readonly Command[] = [pending, retryNow];
