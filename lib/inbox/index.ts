export { type InboxOptions, OutboxInbox } from './outbox-inbox.js';
