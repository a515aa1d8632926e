import { readFileSync } from 'node:fs';
import type { ConnectionOptions, SecureVersion } from 'node:tls';
import { invalidConnection, type Keywords } from './connection-string.js';

export type Tls = ConnectionOptions | boolean;

const KNOWN =
  /^ssl(|mode|cert|key|password|rootcert|crl|negotiation|sni|compression|_m(in|ax)_protocol_version)$/;

/** pg's `ssl` parameter, with the meaning that it has there. */
const SSL_FLAG: Record<string, string> = {
  true: 'verify-full',
  '1': 'verify-full',
  false: 'disable',
  '0': 'disable',
};

/** The TLS settings to try, in order. pg has no fallback, and reads `require` as `verify-full`. */
export function tlsAttempts(keywords: Keywords): Tls[] {
  const unknown = [...keywords.keys()].find((key) => key.startsWith('ssl') && !KNOWN.test(key));
  // To ignore a misspelt TLS parameter would be to connect with less protection than was asked for.
  if (unknown) throw invalidConnection(`the parameter "${unknown}" is not supported`);

  const mode = sslMode(keywords);
  if (mode === 'disable') return [false];
  const options = tlsOptions(keywords);
  const unverified = { ...options, rejectUnauthorized: false };
  const anyName = { ...options, rejectUnauthorized: true, checkServerIdentity: () => undefined };
  const encrypted = options.ca ? anyName : unverified;
  switch (mode) {
    case 'allow':
      return [false, encrypted];
    case 'prefer':
      return [encrypted, false];
    case 'require':
      return [encrypted];
    case 'no-verify':
      return [unverified];
    case 'verify-ca':
      // Anyone can get a certificate for some name from a public authority.
      if (!options.ca) throw invalidConnection('sslmode=verify-ca needs a file in sslrootcert');
      return [anyName];
    case 'verify-full':
      return [{ ...options, rejectUnauthorized: true }];
    default:
      throw invalidConnection(
        'sslmode must be disable, allow, prefer, require, verify-ca or verify-full',
      );
  }
}

export function channelBindingMode(keywords: Keywords): string {
  const given = keywords.get('channel_binding') ?? (process.env.PGCHANNELBINDING || 'disable');
  if (/^(disable|prefer|require)$/i.test(given)) return given.toLowerCase();
  throw invalidConnection('channel_binding must be disable, prefer or require');
}

function sslMode(keywords: Keywords): string {
  const flag = keywords.get('ssl')?.toLowerCase();
  const given = keywords.get('sslmode') ?? SSL_FLAG[flag ?? ''] ?? flag ?? process.env.PGSSLMODE;
  const mode = given?.toLowerCase().replace('_', '-');
  if (keywords.get('sslrootcert') === 'system') {
    if (mode && mode !== 'verify-full') {
      throw invalidConnection('sslrootcert=system needs sslmode=verify-full');
    }
    return 'verify-full';
  }
  // Whoever names an authority does not want a failed check to end in plain text.
  const implied = keywords.has('sslrootcert') || keywords.get('sslnegotiation') === 'direct';
  return mode || (implied || channelBindingMode(keywords) === 'require' ? 'require' : 'prefer');
}

function tlsOptions(keywords: Keywords): ConnectionOptions {
  const file = (keyword: string): string | undefined => {
    const path = keywords.get(keyword) ?? process.env[`PG${keyword.toUpperCase()}`];
    try {
      return path && path !== 'system' ? readFileSync(path, 'utf8') : undefined;
    } catch (error) {
      throw invalidConnection(`cannot read ${keyword} (${(error as Error).message})`);
    }
  };
  return {
    ca: file('sslrootcert'),
    cert: file('sslcert'),
    key: file('sslkey'),
    crl: file('sslcrl'),
    passphrase: keywords.get('sslpassword'),
    minVersion: keywords.get('ssl_min_protocol_version') as SecureVersion | undefined,
    maxVersion: keywords.get('ssl_max_protocol_version') as SecureVersion | undefined,
  };
}
