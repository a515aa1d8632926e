import { shortened } from '../../text/printable.js';
import { counted, formatAge, formatCount, formatDue } from '../../text/quantities.js';
import { lastError } from '../../text/states.js';
import { type Found, type Listed, openKey, PAGE_SIZE, type Search } from '../search.js';
import { type Content, type Html, html } from './html.js';
import { renderDetail } from './message-detail.js';
import { renderSearchForm, renderTabs } from './search-form.js';
import { actionButton, badge, moment, type PageSettings, searchLink, table } from './widgets.js';

/** `found` is a string if the search failed. */
export function renderMessages(
  search: Search,
  found: Found | string,
  settings: PageSettings,
): Html {
  const result =
    typeof found === 'string'
      ? html`<p class="empty problem" role="alert">${found}</p>`
      : renderFound(search, found, settings);
  return html`${renderTabs(search)}${renderSearchForm(search)}${result}`;
}

function renderFound(search: Search, found: Found, settings: PageSettings): Html {
  const { view, fields, offset } = search;
  const { messages, matching } = found;
  if (messages.length === 0 && offset === 0) {
    const kind = view === 'dead' ? 'dead letters' : 'pending messages';
    return html`<p class="empty">
      ${Object.keys(fields).length > 0 ? `No ${kind} match.` : `There are no ${kind}.`}
    </p>`;
  }
  const own = view === 'dead' ? ['Reason', 'Failed'] : ['State', 'Due'];
  const rows = messages.map((message) => row(message, search, found, settings));
  const range = messages.length > 0 ? `${offset + 1} to ${offset + messages.length}` : 'None';
  return html`${table(['Message', 'Subscription', 'Key', ...own, ' Attempts', 'Last error', ''], rows)}
    <footer>
      <small>${range}${matching && ` of ${formatCount(matching.count)}`}</small>
      ${offset > 0 && searchLink('Previous', { view, ...fields, offset: Math.max(offset - PAGE_SIZE, 0) })}
      ${found.more && searchLink('Next', { view, ...fields, offset: offset + PAGE_SIZE })}
      <span class="actions">${matching && bulkActions(search, matching, settings)}</span>
    </footer>`;
}

function bulkActions(
  { fields }: Search,
  { count, until }: NonNullable<Found['matching']>,
  settings: PageSettings,
): Content {
  const selection = { ...fields, until: until.toISOString() };
  const letters = counted(count, 'dead letter');
  return [
    actionButton(
      settings,
      `Redrive all ${formatCount(count)}`,
      { action: 'redrive', ...selection },
      `Redrive ${letters}?`,
    ),
    actionButton(
      settings,
      `Discard all ${formatCount(count)}`,
      { action: 'discard', ...selection },
      `Delete ${letters} for good?`,
    ),
  ];
}

function row(
  message: Listed,
  { view, fields, offset }: Search,
  { opened }: Found,
  settings: PageSettings,
): Html {
  const open = opened !== undefined && openKey(opened) === openKey(message);
  const here = { view, ...fields, offset: offset || undefined };
  const title = html`<b>${message.topic}</b>`;
  const [state, time] =
    'reason' in message
      ? [badge('problem', message.reason), moment(message.failedAt, formatAge(message.failedAt))]
      : [
          badge(
            message.state === 'retrying' || message.state === 'blocked' ? 'warning' : 'neutral',
            message.state,
          ),
          moment(message.dueAt, formatDue(message.dueAt)),
        ];
  return html`<tr ${open && html`id="open"`}>
      <td class="name">
        ${open ? searchLink(title, here) : searchLink(title, { ...here, open: openKey(message) }, 'open')}<small
          >${message.id}</small
        >
      </td>
      <td class="name">${message.subscription ?? '(none yet)'}</td>
      <td class="name">
        ${shortened(message.key ?? '', 80)}${'holdsKey' in message && message.holdsKey && html`<small>held</small>`}
      </td>
      <td>${state}</td>
      <td>${time}</td>
      <td class="number">${message.attempts}</td>
      <td class="error">${shortened(lastError(message), 160)}</td>
      <td class="actions">${actions(message, settings)}</td>
    </tr>
    ${
      open &&
      html`<tr class="opened">
        <td colspan="8">${renderDetail(opened)}</td>
      </tr>`
    }`;
}

function actions(message: Listed, settings: PageSettings): Content {
  const one = { id: message.id, subscription: message.subscription };
  if ('reason' in message) {
    return [
      actionButton(settings, 'Redrive', { action: 'redrive', ...one }),
      actionButton(
        settings,
        'Discard',
        { action: 'discard', ...one },
        'Delete this dead letter for good?',
      ),
    ];
  }
  if (message.state === 'retrying')
    return actionButton(settings, 'Retry now', { action: 'retry-now', ...one });
  return (
    message.state === 'delayed' &&
    actionButton(
      settings,
      'Run now',
      { action: 'retry-now', ...one },
      'Run this message before its time?',
    )
  );
}
