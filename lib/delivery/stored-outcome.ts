import { OutboxError } from '../errors.js';
import { errorChain } from '../handling/error-chain.js';
import { recordError } from '../handling/error-record.js';
import { outcomeOfFailure } from '../handling/retry-policy.js';
import type { SubscriberSettings } from '../options/subscriber-options.js';
import type { StoredOutcome } from '../store/exchange.js';
import type { Settlement } from './lease.js';

const ROLLED_BACK = new OutboxError(
  'The handler returned, but the transaction in which it called complete() did not commit',
);

/** How pg, the ORMs above it and this library report a database that went away. */
const DATABASE_TROUBLE =
  /\b(?:08[0P]0\d|57P0\d|25006|P10(?:01|08|17)|ECONN\w+|EPIPE|ETIMEDOUT|EHOSTUNREACH)\b|connection (?:terminated|error|ended|lost)|terminating connection|^(?:QueryTimeout|CommitUnknown|StaleWriter|NoPrimary|ConnectionClosed)Error/i;

/** What to write for anything but a plain success. `generation` is the writer's. */
export function toStoredOutcome(
  { delivery, outcome: given }: Settlement,
  generation: number,
  retry: SubscriberSettings['retry'],
): StoredOutcome {
  const { seq, details } = delivery.stored;
  // If `complete` committed, the row is gone and this does nothing. If not, its effects never happened.
  const outcome =
    given.kind === 'handled'
      ? outcomeOfFailure(typeof retry === 'function' ? DEFAULT_ON_ROLLBACK : retry, {
          error: ROLLED_BACK,
          attempt: delivery.message.attempt,
          failingForMs: details?.failingForMs ?? 0,
        })
      : given;
  if (outcome.kind === 'handled' || outcome.kind === 'released') return { seq };
  if (outcome.kind === 'postponed') return { seq, delayMs: outcome.delayMs };

  // The handler failed because the database did, which this subscriber saw too.
  const rejected = outcome.kind === 'dead' && outcome.reason === 'rejected';
  const troubled = outcome.error === ROLLED_BACK || isDatabaseTrouble(outcome.error);
  if (delivery.startedIn !== generation && troubled && !rejected) return { seq };

  const error =
    outcome.error === ROLLED_BACK
      ? { name: ROLLED_BACK.name, message: ROLLED_BACK.message }
      : recordError(outcome.error);
  return outcome.kind === 'retry'
    ? { seq, spent: true, error, delayMs: outcome.delayMs }
    : { seq, spent: true, error, reason: outcome.reason };
}

/** The app's retry function is not asked about a failure that most likely did not happen. */
const DEFAULT_ON_ROLLBACK = { attempts: 20, delay: 1000, factor: 2, jitter: 0.2 };

function isDatabaseTrouble(error: unknown): boolean {
  return errorChain(error)
    .flatMap(({ name, code, message }) => [name, code, message])
    .some((text) => typeof text === 'string' && DATABASE_TROUBLE.test(text));
}
