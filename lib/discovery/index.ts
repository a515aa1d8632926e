export { OutboxSubscriber } from './outbox-subscriber.decorator.js';
