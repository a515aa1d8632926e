export { ChangeSubscriber } from '../discovery/change-subscriber.decorator.js';
export type {
  BatchReference,
  ChangeEvent,
  RebuildReason,
  SlotHistory,
} from '../events/change.events.js';
export type { ChangeStreamOptions } from '../options/change-options.js';
export { ChangeStream } from './change-stream.js';
export {
  type Change,
  type ChangeContext,
  type ChangeHandler,
  RebuildRequired,
  type Row,
  type SnapshotPage,
} from './change.js';
export type { ChangeSubscriberOptions, FollowedTable } from './member-options.js';
export { ChangeSetupError } from './errors.js';
