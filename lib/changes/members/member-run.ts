import { randomUUID } from 'node:crypto';
import { unlessAborted } from '../../abort-signal.js';
import type { BatchReference } from '../../events/change.events.js';
import type { StoredState } from '../../store/changes/members.js';
import { type Change, RebuildRequired } from '../change.js';
import { TableChangedError } from '../errors.js';
import type { Term } from '../reader/term.js';
import { tableLabel } from '../tables/names.js';
import { admit, type Rebuild, type Resume } from './admission.js';
import type { HandlerCalls } from './handler-calls.js';
import { type Batch, Mailbox } from './mailbox.js';
import type { Member } from './member.js';
import { MemberCalls } from './member-calls.js';
import { rebuildCopy } from './rebuild.js';
import { Setbacks } from './setbacks.js';

/** One member's life in one term: it is admitted, rebuilds if it must, and then follows the feed. */
export class MemberRun {
  /** Never rejects. */
  readonly ended: Promise<void>;
  /** The rebuild that it is making or following on from. */
  build: string | undefined;
  /** Outlives the run, so that what was applied can still be stored. */
  mailbox: Mailbox | undefined;
  private readonly calls: MemberCalls;
  private readonly setbacks: Setbacks;
  private stopping = false;
  /** Aborting this ends the run's waits, and leaves a call in progress alone. */
  private turn = new AbortController();

  constructor(
    readonly member: Member,
    private readonly term: Term,
    private readonly handlers: HandlerCalls,
  ) {
    this.calls = new MemberCalls(term, member.name, handlers);
    this.setbacks = new Setbacks(term.context, member.name);
    this.ended = this.live();
  }

  get state(): StoredState {
    if (this.stopping) return 'absent';
    if (this.setbacks.failing) return 'failing';
    if (this.mailbox) return this.term.feed.has(this.mailbox) ? 'streaming' : 'detached';
    return this.build ? 'rebuilding' : 'waiting';
  }

  /** Lets a call in progress finish and count, and starts no other. */
  retire(): void {
    this.stopping = true;
    this.turn.abort();
  }

  abort(): void {
    this.retire();
    this.calls.abort();
  }

  /** Starts over if the stored row no longer belongs to the build that the member is on. */
  checkBuild(): void {
    if (!this.build || this.build === this.term.ledger.checkpoints.get(this.member.name)?.build)
      return;
    if (this.mailbox) this.term.feed.remove(this.mailbox);
    this.build = this.mailbox = undefined;
    this.turn.abort();
    this.calls.abort();
  }

  private async live(): Promise<void> {
    while (!this.stopping) {
      const { signal } = (this.turn = new AbortController());
      this.build = this.mailbox = undefined;
      try {
        await unlessAborted(this.handlers.settled(this.member.name), signal);
        const admission = await unlessAborted(admit(this.term, this.member), signal);
        if (admission.kind === 'resume') await this.follow(admission, signal);
        else await this.rebuild(admission, signal);
      } catch (error) {
        await this.setbacks.failed('rebuild', error, signal);
      }
    }
  }

  private async rebuild({ reason, repeats }: Rebuild, signal: AbortSignal): Promise<void> {
    const { term, member, calls } = this;
    const build = randomUUID();
    await this.setbacks.beforeRebuild(repeats, signal);
    const tables = member.tables.map(tableLabel);
    await term.ledger.write([term.context.members.floor(member.name, build, reason, tables)]);
    this.build = build;
    await rebuildCopy({ term, member, calls, build, reason, repeats }, signal);
  }

  private async follow({ build, position, views }: Resume, signal: AbortSignal): Promise<void> {
    const { context, feed, ledger } = this.term;
    const { name: member } = this.member;
    const mailbox = new Mailbox(views, position);
    const onDetach = (): void => context.emit({ type: 'change-member-detached', member });
    this.build = build;
    this.mailbox = mailbox;
    this.setbacks.recovered();
    feed.attach(mailbox, onDetach);
    try {
      for (;;) {
        const batch = await mailbox.next(signal);
        await this.apply(build, mailbox, batch, signal);
        mailbox.remove(batch);
        signal.throwIfAborted();
        if (mailbox.empty && !feed.has(mailbox)) {
          feed.attach(mailbox, onDetach);
          context.emit({ type: 'change-member-reattached', member });
        }
        feed.regulate();
      }
    } catch (error) {
      const reason = error instanceof TableChangedError ? 'tables-changed' : 'requested';
      if (!demandsRebuild(error)) throw error;
      await ledger.write([context.members.hold(member, reason)]);
    } finally {
      feed.remove(mailbox);
    }
  }

  /** Tries the same batch until it succeeds. */
  private async apply(
    build: string,
    mailbox: Mailbox,
    batch: Batch,
    signal: AbortSignal,
  ): Promise<void> {
    const { name: member, handler } = this.member;
    for (;;) {
      const startedAt = performance.now();
      const changes = mailbox.changesOf(batch);
      try {
        await this.calls.make({ build, end: batch.end }, signal, (handed) =>
          handler.apply(changes, handed),
        );
      } catch (error) {
        if (signal.aborted || demandsRebuild(error)) throw error;
        if (!(await this.calls.hasCompleted(build, batch.end))) {
          await this.setbacks.failed('apply', error, signal, referenceTo(mailbox.changesOf(batch)));
          continue;
        }
      }
      const durationMs = performance.now() - startedAt;
      this.setbacks.recovered();
      return this.term.context.emit({
        type: 'changes-applied',
        member,
        count: batch.changes.length,
        durationMs,
      });
    }
  }
}

function demandsRebuild(error: unknown): boolean {
  return error instanceof RebuildRequired || error instanceof TableChangedError;
}

function referenceTo(changes: readonly Change[]): BatchReference {
  return {
    count: changes.length,
    tables: [...new Set(changes.map(({ table }) => table))],
    keys: changes.slice(0, 10).map(({ key }) => key),
    fromLsn: changes[0]?.lsn ?? '',
    toLsn: changes.at(-1)?.lsn ?? '',
  };
}
