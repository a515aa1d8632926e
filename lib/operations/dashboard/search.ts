import type { DeadLetterFilter, PendingFilter } from '../admin/filters.js';
import type { DeadLetter, PendingMessage } from '../admin/messages.js';
import type { OutboxAdmin } from '../admin/outbox-admin.js';
import { reviewDeadLetters } from '../admin/reviewed-selection.js';

export const PAGE_SIZE = 25;

const FILTER_FIELDS = [
  'subscription',
  'topic',
  'key',
  'correlationId',
  'id',
  'reason',
  'state',
  'until',
] as const;

/** The filter as it stands in a URL. */
export type Fields = Readonly<Partial<Record<(typeof FILTER_FIELDS)[number], string>>>;

export type Listed = DeadLetter | PendingMessage;

export interface Search {
  readonly view: 'dead' | 'pending';
  readonly fields: Fields;
  readonly offset: number;
  /** The message that is shown in full, as `openKey` gives it. */
  readonly open: string | undefined;
}

export interface Found {
  readonly messages: readonly Listed[];
  readonly more: boolean;
  /** The one message whose payload was read. */
  readonly opened: Listed | undefined;
  readonly matching: { readonly count: number; readonly until: Date } | undefined;
}

/** A field of the form that was left empty is no condition. */
export function readFields(query: URLSearchParams): Fields {
  return Object.fromEntries(
    FILTER_FIELDS.flatMap((name) => (query.get(name) ? [[name, query.get(name)]] : [])),
  );
}

export function readSearch(query: URLSearchParams): Search {
  return {
    view: query.get('view') === 'pending' ? 'pending' : 'dead',
    fields: readFields(query),
    offset: Number(query.get('offset') ?? 0),
    open: query.get('open') ?? undefined,
  };
}

/** The admin API checks the values. */
export function toFilter({ id, ...fields }: Fields): DeadLetterFilter & PendingFilter {
  return { ...fields, ids: id === undefined ? undefined : [id] } as DeadLetterFilter &
    PendingFilter;
}

export function openKey({ id, subscription }: Listed): string {
  return `${id}/${subscription ?? ''}`;
}

export async function runSearch(
  admin: OutboxAdmin,
  { view, fields, offset, open }: Search,
): Promise<Found> {
  const filter = toFilter(fields);
  const page = { ...filter, offset, limit: PAGE_SIZE + 1, payloads: false };
  const listed: Listed[] = await (view === 'dead'
    ? admin.deadLetters({ ...page, order: 'newest' })
    : admin.pending(page));
  const wanted = listed.find((message) => openKey(message) === open);
  const [opened] = wanted ? await readWhole(admin, wanted) : [];
  const matching = view === 'dead' ? await reviewDeadLetters(admin, filter) : undefined;
  return {
    messages: listed.slice(0, PAGE_SIZE),
    more: listed.length > PAGE_SIZE,
    opened,
    matching,
  };
}

function readWhole(admin: OutboxAdmin, message: Listed): Promise<Listed[]> {
  const ids = [message.id];
  return 'reason' in message
    ? admin.deadLetters({ ids, subscription: message.subscription })
    : admin.pending({ ids, subscription: message.subscription, topic: message.topic, limit: 1 });
}
