/** A message as the store gives it. */
export interface StoredMessage {
  readonly id: string;
  readonly topic: string;
  readonly key: string | null;
  readonly createdAt: number;
  readonly payload: string;
  readonly details: {
    readonly headers: string | null;
    readonly correlationId: string | null;
    readonly attempts: number;
    readonly failingForMs: number | null;
    /** Failures of this attempt that were put down to a lost database connection. */
    readonly excused?: number | null;
  } | null;
}
