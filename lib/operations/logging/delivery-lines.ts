import type { DeliveryEvent } from '../../events/delivery.events.js';
import type { CommandLine } from '../text/command-line.js';
import { errorMessage, errorWithoutData } from '../text/errors.js';
import { counted, formatDuration } from '../text/quantities.js';
import type { FailureSpells } from './failure-spells.js';
import type { Lines } from './lines.js';
import type { Log } from './log.js';

export function deliveryLines(
  log: Log,
  spells: FailureSpells,
  commandLine?: CommandLine,
): Lines<DeliveryEvent> {
  const pointer = (...words: string[]): string =>
    commandLine ? `. For the message and its errors in full, run: ${commandLine(...words)}` : '';
  return {
    published: null,
    postponed: null,

    retrying({ subscription, message, delayMs, error }) {
      if (!spells.failed(subscription, message.id, delayMs)) return;
      log.write(
        'warn',
        `Subscription "${subscription}" is failing: message ${message.id} on "${message.topic}" threw ${errorWithoutData(error)}, and is retried in ${formatDuration(delayMs)}${pointer('pending', message.id, '--json')}`,
      );
    },
    handled({ subscription, message }) {
      const failures = spells.succeeded(subscription, message.id);
      if (failures === undefined) return;
      log.write(
        'log',
        `Subscription "${subscription}" is handling messages again after ${counted(failures, 'failed attempt')}`,
      );
    },
    'dead-lettered'({ subscription, message, reason, error }) {
      spells.gaveUp(subscription, message.id);
      const summarize = (count: number): void =>
        log.write(
          'error',
          `Subscription "${subscription}" has ${counted(count, 'more dead letter')} (${reason})`,
        );
      if (!log.eachMinute.admit(`dead ${reason} ${subscription}`, 1, summarize)) return;
      const cause = error === undefined ? '' : `: ${errorWithoutData(error)}`;
      log.write(
        'error',
        `Message ${message.id} on "${message.topic}" is a dead letter of subscription "${subscription}" (${reason})${cause}${pointer('dead', 'show', message.id)}`,
      );
    },
    'lease-lost'({ subscription, messageIds }) {
      const report = (count: number): void =>
        log.write(
          'warn',
          `Subscription "${subscription}" lost its lease on ${counted(count, 'message')}, which will be delivered again. The process was paused or cut off for longer than "lease"`,
        );
      if (log.eachMinute.admit(`lease ${subscription}`, messageIds.length, report))
        report(messageIds.length);
    },

    reconnecting({ subscription, error }) {
      log.beginUnlessOutage(
        'delivery',
        subscription,
        `Delivery is interrupted, and reconnects. A statement of subscription "${subscription}" failed: ${errorMessage(error)}`,
      );
    },
    reconnected: ({ subscription }) => log.end('delivery', subscription, 'Delivery has resumed'),
    'stale-writer'() {
      // While one subscriber keeps failing, each of its failures moves the others on.
      const bursts = log.troubles.has('delivery') ? log.eachMinute : log.eachSecond;
      if (!bursts.admit('stale', 0, () => {})) return;
      log.write('log', 'Subscribers dropped a stale connection and carry on with a new one');
    },

    'notifications-unavailable'({ reason, error }) {
      const cause =
        reason === 'pooler'
          ? 'The URL seems to be a transaction pooler: set the "direct" option to the server itself'
          : `The listening connection failed: ${errorMessage(error)}`;
      log.begin(
        `notifications ${reason}`,
        '',
        `Notifications do not arrive, so messages are found by polling. ${cause}`,
      );
    },
    'notifications-restored'() {
      for (const reason of ['pooler', 'connection'])
        log.end(`notifications ${reason}`, '', 'Notifications arrive again');
    },

    'subscription-abandoned'({ subscription, topic, lastSeenAt }) {
      log.begin(
        `abandoned ${subscription}`,
        topic,
        `Subscription "${subscription}" has a backlog on "${topic}" that no instance has handled since ${lastSeenAt.toISOString()}. Start its subscriber, or unsubscribe it`,
      );
    },
    'subscription-attended': ({ subscription, topic }) =>
      log.end(
        `abandoned ${subscription}`,
        topic,
        `Subscription "${subscription}" is no longer abandoned`,
      ),
    'drain-timed-out'({ subscription, running }) {
      log.write(
        'warn',
        `Shutdown ran out of time with ${counted(running, 'handler')} of subscription "${subscription}" still running. Their messages were released; "shutdownTimeout" sets the time`,
      );
    },
  };
}
