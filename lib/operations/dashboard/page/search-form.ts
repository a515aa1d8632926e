import type { Fields, Search } from '../search.js';
import { type Html, html } from './html.js';
import { searchLink } from './widgets.js';

const TEXT_FIELDS = {
  key: 'Key',
  correlationId: 'Correlation id',
  id: 'Message id',
  subscription: 'Subscription',
  topic: 'Topic',
} as const;

const CHOICES = {
  dead: ['reason', ['exhausted', 'rejected', 'invalid', 'crashed']],
  pending: ['state', ['ready', 'running', 'blocked', 'retrying', 'delayed']],
} as const;

export function renderTabs({ view, fields }: Search): Html {
  const kept = { ...fields, reason: undefined, state: undefined };
  const tab = (name: Search['view'], label: string): Html =>
    name === view
      ? html`<span aria-current="page">${label}</span>`
      : searchLink(label, { ...kept, view: name });
  return html`<h2 class="tabs">${tab('dead', 'Dead letters')}${tab('pending', 'Pending')}</h2>`;
}

export function renderSearchForm({ view, fields }: Search): Html {
  const [choice, values] = CHOICES[view];
  const inputs = Object.entries(TEXT_FIELDS).map(
    ([name, label]) =>
      html`<input
        name="${name}"
        aria-label="${label}"
        placeholder="${label}"
        value="${fields[name as keyof Fields]}"
        autocomplete="off"
        spellcheck="false"
      />`,
  );
  const choices = values.map(
    (value) => html`<option ${value === fields[choice] && 'selected'}>${value}</option>`,
  );
  return html`<form action="#messages" role="search">
    <input type="hidden" name="view" value="${view}" />${inputs}
    <select name="${choice}" aria-label="${choice}">
      <option value="">Any ${choice}</option>
      ${choices}
    </select>
    <button>Search</button>
    ${Object.keys(fields).length > 0 && searchLink('Clear', { view })}
  </form>`;
}
