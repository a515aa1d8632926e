import type { Client } from 'pg';
import { OutboxError } from '../errors.js';

/**
 * pg binds the login to the TLS channel if the server offers that, and otherwise logs in without.
 * Whoever sits in the middle would not offer it, so this fails every other way of logging in.
 */
export function requireChannelBinding(client: Client, abort: (error: Error) => void): void {
  const refuse = (): void =>
    abort(
      new OutboxError(
        'channel_binding=require needs a SCRAM password login over TLS, and the server offered none',
      ),
    );
  let proven = false;
  // Ahead of pg's own listeners, so that the socket is closed before they answer with the password.
  client.connection
    .prependListener('authenticationCleartextPassword', refuse)
    .prependListener('authenticationMD5Password', refuse)
    .prependListener('authenticationSASL', ({ mechanisms }: { mechanisms: string[] }) => {
      if (!mechanisms.includes('SCRAM-SHA-256-PLUS')) refuse();
    })
    // pg checks the server's proof, and fails the connection if it is wrong.
    .on('authenticationSASLFinal', () => (proven = true))
    .prependOnceListener('readyForQuery', () => proven || refuse());
}
