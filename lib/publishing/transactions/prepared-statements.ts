import { randomUUID } from 'node:crypto';
import type { Connection } from 'pg';

const FORGETS_ALL = new Set(['DISCARD ALL', 'DEALLOCATE ALL']);
const NO_SUCH_STATEMENT = '26000';

/**
 * Names the statements of one connection, which spares the server from parsing and planning them
 * again. A name that the session has lost would fail the app's transaction, so there are none behind
 * a pooler, and none once the app has shown that it clears its sessions.
 */
export class PreparedStatements {
  /** Unique, since the clients of an embedded server can share one session. */
  private readonly prefix = `outbox_${randomUUID()}_`;
  private readonly names = new Map<string, string>();

  constructor(
    connection: Connection,
    private lasting: boolean,
  ) {
    connection.on('commandComplete', ({ text }: { text: string }) => {
      if (FORGETS_ALL.has(text)) this.lasting = false;
    });
    connection.on('errorMessage', ({ code }: { code?: string }) => {
      if (code === NO_SUCH_STATEMENT) this.lasting = false;
    });
  }

  /** `text` is one of a fixed few: whatever varies is a parameter. */
  nameOf(text: string): string | undefined {
    if (!this.lasting) return undefined;
    if (!this.names.has(text)) this.names.set(text, this.prefix + this.names.size);
    return this.names.get(text);
  }
}
