import type { SubscriptionStats } from '../../admin/stats.js';
import { formatAge, formatCount, formatDuration } from '../../text/quantities.js';
import { subscriptionState } from '../../text/states.js';
import type { StatsHistory } from '../stats-history.js';
import { type Html, html } from './html.js';
import { plot } from './plot.js';
import { actionButton, badge, type PageSettings, searchLink, table, type Tone } from './widgets.js';

const TONES: Record<ReturnType<typeof subscriptionState>, Tone> = {
  active: 'good',
  paused: 'warning',
  abandoned: 'problem',
};

export function renderSubscriptions(
  subscriptions: readonly SubscriptionStats[],
  history: StatsHistory,
  settings: PageSettings,
): Html {
  const since = subscriptions.reduce(
    (first, { name }) => Math.min(first, history.of(name)[0]?.at ?? first),
    Date.now(),
  );
  const headings = [
    'Subscription',
    'State',
    'Backlog',
    'Lag',
    ' Ready',
    ' Running',
    ' Retrying',
    ' Delayed',
    ' Dead',
    '',
  ];
  return html`<section id="subscriptions">
    <h2>
      Subscriptions
      <small>plotted over the last ${formatDuration(Math.max(Date.now() - since, 1000))}</small>
    </h2>
    ${
      subscriptions.length === 0
        ? html`<p class="empty">No subscriber has started yet.</p>`
        : table(
            headings,
            subscriptions.map((stats) => row(stats, history, settings)),
          )
    }
  </section>`;
}

function row(stats: SubscriptionStats, history: StatsHistory, settings: PageSettings): Html {
  const { name, estimated, paused } = stats;
  const state = subscriptionState(stats);
  const points = history.of(name);
  const count = (value: number, search: Record<string, string>, tone?: Tone): Html =>
    value === 0
      ? html`<td class="number zero">0</td>`
      : html`<td class="number ${tone}">
          ${searchLink(formatCount(value, estimated), { ...search, subscription: name })}
        </td>`;
  return html`<tr>
    <td class="name"><b>${name}</b><small>${stats.topics.join(', ')}</small></td>
    <td title="Last seen ${formatAge(stats.lastSeenAt)}">${badge(TONES[state], state)}</td>
    <td>${plot(points, 'backlog', (value) => formatCount(value, estimated))}</td>
    <td>${plot(points, 'lagMs', (value) => (value === 0 ? '0s' : formatDuration(value)))}</td>
    ${count(stats.ready, { view: 'pending' })}
    ${count(stats.running, { view: 'pending', state: 'running' })}
    ${count(stats.retrying, { view: 'pending', state: 'retrying' }, 'warning')}
    ${count(stats.delayed - stats.retrying, { view: 'pending', state: 'delayed' })}
    ${count(stats.dead, { view: 'dead' }, 'problem')}
    <td class="actions">
      ${actionButton(settings, paused ? 'Resume' : 'Pause', { action: paused ? 'resume' : 'pause', name })}
    </td>
  </tr>`;
}
