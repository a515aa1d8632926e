/** Where the primary is. A service may hide `systemId` and `timeline`. */
export interface PrimaryLocation {
  readonly host: string;
  readonly port: number;
  readonly systemId?: string;
  readonly timeline?: number;
}

/** A higher timeline; another server process under the same name; another writable host. */
export type PrimaryChangeReason = 'promoted' | 'restarted' | 'replaced';

export type PrimaryEvent =
  /** The first primary, at start-up. */
  | { readonly type: 'primary-found'; readonly primary: PrimaryLocation }
  /** It is unreachable or read-only. There is none until `primary-restored` or `primary-changed`. */
  | { readonly type: 'primary-lost'; readonly primary: PrimaryLocation; readonly error: Error }
  /** The same server is back. */
  | { readonly type: 'primary-restored'; readonly primary: PrimaryLocation }
  | {
      readonly type: 'primary-changed';
      readonly primary: PrimaryLocation;
      readonly previous: PrimaryLocation;
      readonly reason: PrimaryChangeReason;
    }
  /** A writable server is on an older timeline than one seen before. Once per server process. */
  | { readonly type: 'primary-refused'; readonly refused: PrimaryLocation; readonly error: Error };
