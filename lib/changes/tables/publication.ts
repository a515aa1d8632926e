import { identifier, Sql } from '../../postgres/sql.js';
import {
  completePublication,
  createPublication,
  describePublication,
  type PublicationRow,
  publishTable,
  unpublishTable,
} from '../../store/changes/publications.js';
import { ChangeSetupError } from '../errors.js';
import type { StreamContext } from '../stream-context.js';
import { tableLabel } from './names.js';
import { refusal, type TableView } from './table-view.js';

export async function readPublication(context: StreamContext): Promise<PublicationRow | undefined> {
  return (await context.run<PublicationRow>(describePublication(context.name)))[0];
}

/** The DDL after which the publication carries every change of these tables. Throws if we may not run it. */
export async function publicationRepairs(
  context: StreamContext,
  views: readonly TableView[],
): Promise<Sql[]> {
  const { name, settings } = context;
  const publication = await readPublication(context);
  const unpublished = views.filter(({ table }) => !table.entry || table.entry.narrowed);
  const repairs = publication
    ? [
        ...(publication.complete ? [] : [completePublication(name)]),
        ...unpublished.flatMap((view) => [
          ...(view.table.entry ? [unpublishTable(name, quoted(view))] : []),
          publishTable(name, quoted(view)),
        ]),
      ]
    : [createPublication(name, views.map(quoted))];

  if (!settings.migrate && repairs.length > 0) {
    const mend = repairs.map(({ text }) => `${text};`).join(' ');
    throw new ChangeSetupError(
      `The publication "${name}" is missing or incomplete, and "migrate" is false. Run: ${mend}`,
    );
  }
  const foreign = unpublished.find(({ table }) => !table.owned);
  if (foreign) {
    const mend = repairs.map(({ text }) => `${text};`).join(' ');
    throw refusal(foreign.table, `only its owner may publish it. Run as that role: ${mend}`);
  }
  return repairs;
}

export async function publish(context: StreamContext, views: readonly TableView[]): Promise<void> {
  const repairs = await publicationRepairs(context, views);
  if (repairs.length > 0) await context.run(...repairs);
}

/** Removing a table that a member turns out to need changes its fingerprint, so a race is safe. */
export async function unpublishSurplus(
  context: StreamContext,
  needed: ReadonlySet<string>,
): Promise<void> {
  const publication = await readPublication(context);
  for (const table of publication?.tables ?? []) {
    if (needed.has(tableLabel(table))) continue;
    await context.run(unpublishTable(context.name, identifier(table.schema, table.name)));
  }
}

function quoted({ table }: TableView): Sql {
  return new Sql(table.relations[0].quoted);
}
