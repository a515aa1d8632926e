import { randomUUID } from 'node:crypto';
import { LeaseLostError } from '../../errors.js';
import type { BatchReference, RebuildReason } from '../../events/change.events.js';
import type { StoredState } from '../../store/changes/members.js';
import { unlessAborted } from '../abortable.js';
import { type Change, type ChangeContext, RebuildRequired } from '../change.js';
import { TableChangedError } from '../errors.js';
import { isAfter, type Position } from '../position.js';
import type { Term } from '../reader/term.js';
import { fingerprintOf } from '../tables/fingerprint.js';
import { tableLabel } from '../tables/names.js';
import { admit, type Rebuild, type Resume } from './admission.js';
import { Completion } from './completion.js';
import type { HandlerCalls } from './handler-calls.js';
import { type Batch, Mailbox } from './mailbox.js';
import type { Member } from './member.js';
import { Setbacks } from './setbacks.js';
import { Snapshot } from './snapshot.js';

/** One member's life in one term: it is admitted, rebuilds if it must, and then follows the feed. */
export class MemberRun {
  /** Never rejects. */
  readonly ended: Promise<void>;
  /** The rebuild that it is making or following on from. */
  build: string | undefined;
  /** Outlives the run, so that what was applied can still be stored. */
  mailbox: Mailbox | undefined;
  private readonly completion: Completion;
  private readonly setbacks: Setbacks;
  private stopping = false;
  /** Aborting this ends the run's waits; aborting `call` also disowns what the handler is doing. */
  private turn = new AbortController();
  private call: AbortController | undefined;
  private completing = false;

  constructor(
    readonly member: Member,
    private readonly term: Term,
    private readonly calls: HandlerCalls,
  ) {
    this.completion = new Completion(term, member.name);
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
    this.call?.abort();
  }

  /** Starts over if the stored row no longer belongs to the build that the member is on. */
  checkBuild(): void {
    if (!this.build || this.build === this.term.ledger.checkpoints.get(this.member.name)?.build)
      return;
    if (this.mailbox) this.term.feed.remove(this.mailbox);
    this.build = this.mailbox = undefined;
    this.turn.abort();
    this.call?.abort();
  }

  private async live(): Promise<void> {
    while (!this.stopping) {
      const { signal } = (this.turn = new AbortController());
      this.build = this.mailbox = undefined;
      try {
        await unlessAborted(this.calls.settled(this.member.name), signal);
        const admission = await unlessAborted(admit(this.term, this.member), signal);
        if (admission.kind === 'resume') await this.follow(admission, signal);
        else await this.rebuild(admission, signal);
      } catch (error) {
        await this.setbacks.failed('rebuild', error, signal);
      }
    }
  }

  private async rebuild({ reason, repeats }: Rebuild, signal: AbortSignal): Promise<void> {
    const { term, member } = this;
    const { context, ledger } = term;
    const { name, tables } = member;
    const build = randomUUID();
    await this.setbacks.beforeRebuild(repeats, signal);
    await ledger.write([context.members.floor(name, build, reason, tables.map(tableLabel))]);
    this.build = build;

    const snapshot = new Snapshot(context);
    const close = (): void => snapshot.close();
    const startedAt = performance.now();
    await term.rebuilds
      .take(async () => {
        signal.throwIfAborted();
        context.emit({ type: 'rebuild-started', member: name, reason, repeats });
        await unlessAborted(
          term.exports.take(() => snapshot.take(tables)),
          signal,
        );
        await term.untilReplicated(snapshot.lsn, signal);
        await this.invoke(build, { lsn: snapshot.lsn, ordinal: 0 }, reason, signal, (handed) => {
          handed.signal.addEventListener('abort', close);
          return member.handler.rebuild(
            { [Symbol.asyncIterator]: () => snapshot[Symbol.asyncIterator]() },
            handed,
          );
        });
      })
      .finally(close);
    if (snapshot.failure) throw snapshot.failure.error;

    const fingerprint = fingerprintOf(snapshot.views, member.version);
    const checkpoint = term.checkpointAt({ lsn: snapshot.lsn, ordinal: 0 }, fingerprint);
    await ledger.write([
      context.members.checkpoint(name, build, checkpoint),
      context.members.countRebuild(name, build),
    ]);
    if (this.build !== build) return;
    const durationMs = performance.now() - startedAt;
    context.emit({
      type: 'rebuild-finished',
      member: name,
      reason,
      rows: snapshot.rows,
      durationMs,
    });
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
        await this.invoke(build, batch.end, undefined, signal, (handed) =>
          handler.apply(changes, handed),
        );
      } catch (error) {
        if (signal.aborted || demandsRebuild(error)) throw error;
        // The handler's transaction may have committed before it failed.
        const stored = this.completing ? await this.completion.claim() : undefined;
        if (stored?.build !== build || isAfter(batch.end, stored.position)) {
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

  private async invoke(
    build: string,
    end: Position,
    reason: RebuildReason | undefined,
    turn: AbortSignal,
    method: (context: ChangeContext) => unknown,
  ): Promise<void> {
    await this.term.whileLeading(turn);
    turn.throwIfAborted();
    const call = (this.call = new AbortController());
    const { signal } = call;
    const complete = async (tx?: unknown): Promise<void> => {
      if (signal.aborted || this.call !== call)
        throw new LeaseLostError(
          'This call has ended or was given up, so it cannot store a position',
        );
      this.completing = true;
      await this.completion.store(tx, build, end);
    };
    this.completing = false;
    try {
      await this.calls.run(this.member.name, signal, () => method({ signal, reason, complete }));
    } finally {
      this.call = undefined;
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
