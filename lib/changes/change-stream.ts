import type { Consumer } from '../consumers.js';
import { InvalidOptionsError } from '../errors.js';
import type { OutboxSettings } from '../options/module-options.js';
import type { ChangeHandler } from './change.js';
import {
  type ChangeSubscriberOptions,
  defineMember,
  type MemberDefinition,
} from './member-options.js';
import { Roster } from './roster.js';
import type { StreamContext } from './stream-context.js';

/** Lets members join and leave the app's change stream while it runs. */
export class ChangeStream {
  private readonly roster: Roster | undefined;

  /** @internal */
  constructor(
    private readonly settings: Pick<OutboxSettings, 'changes' | 'consume'>,
    context: StreamContext | undefined,
  ) {
    this.roster = context && settings.consume ? new Roster(context) : undefined;
  }

  /**
   * Adds a member, as `@ChangeSubscriber` does. Resolves once its tables have been checked; it is
   * rebuilt or resumed in the background, whenever this instance is the reader.
   */
  async join<R>(options: ChangeSubscriberOptions, handler: ChangeHandler<R>): Promise<void> {
    const member = defineMember('ChangeStream.join()', options, handler);
    await this.rosterFor([member])?.join([member]);
  }

  /**
   * Lets the member finish its call, and stores its checkpoint. It can resume from there within
   * `changes.absentTimeout`, unless `forget` releases its WAL at once.
   */
  async leave(name: string, { forget = false }: { forget?: boolean } = {}): Promise<void> {
    await this.roster?.leave(name, forget);
  }

  /** @internal */
  consumer(discover: () => MemberDefinition[]): Consumer {
    return {
      start: async () => {
        const members = discover();
        await this.rosterFor(members)?.start(members);
      },
      stop: async (deadline, cutoff) => this.roster?.stop(deadline, cutoff),
    };
  }

  private rosterFor([first]: readonly MemberDefinition[]): Roster | undefined {
    if (first && this.settings.consume && !this.settings.changes) {
      throw new InvalidOptionsError(
        `The change subscriber "${first.name}" needs the module option "changes", such as { name: 'my_service' }`,
      );
    }
    return this.roster;
  }
}
