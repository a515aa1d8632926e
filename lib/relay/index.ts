export { OutboxRelay, type RelayClient, RelayError, type RelayOptions } from './outbox-relay.js';
export type { RelayedMessage } from './relayed-message.js';
