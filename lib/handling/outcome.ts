import type { DeadLetterReason } from '../events/delivery.events.js';

/** How one delivery of a message ended. */
export type Outcome =
  | { readonly kind: 'handled' }
  | { readonly kind: 'retry'; readonly delayMs: number; readonly error: unknown }
  | { readonly kind: 'postponed'; readonly delayMs: number }
  | { readonly kind: 'dead'; readonly reason: DeadLetterReason; readonly error: unknown }
  /** Given back unstarted or interrupted, at no cost. */
  | { readonly kind: 'released' };

export const HANDLED: Outcome = { kind: 'handled' };
export const RELEASED: Outcome = { kind: 'released' };
