import type { InspectedMessage } from '../../admin/messages.js';
import { displayablePayload } from '../../text/payload.js';
import { shortened } from '../../text/printable.js';
import { lastError } from '../../text/states.js';
import type { Columns } from '../table.js';

export function messageData(message: InspectedMessage): unknown {
  return { ...message, payload: displayablePayload(message.payload) };
}

/** The columns of any list of messages, around those of its kind. */
export function messageColumns<Message extends InspectedMessage & { subscription: string | null }>(
  own: Columns<Message>,
): Columns<Message> {
  return {
    id: ({ id }) => id,
    subscription: ({ subscription }) => subscription ?? undefined,
    topic: ({ topic }) => topic,
    key: ({ key }) => key && shortened(key, 40),
    ...own,
    ' attempts': ({ attempts }) => String(attempts),
    'last error': (message) => shortened(lastError(message), 80),
  };
}
