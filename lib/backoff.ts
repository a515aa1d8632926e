export interface BackoffPolicy {
  delay: number;
  factor: number;
  maxDelay: number;
  /** The wait varies at random by up to this fraction either way, and never exceeds `maxDelay`. */
  jitter: number;
}

/** Milliseconds to wait after this many failures in a row, counted from 1. */
export function backoff(failures: number, policy: BackoffPolicy): number {
  // The growth overflows to Infinity in the end, and zero times that is NaN.
  const grown = policy.delay && policy.delay * policy.factor ** Math.max(0, failures - 1);
  const base = Math.min(grown, policy.maxDelay);
  const shortest = base * (1 - policy.jitter);
  const longest = Math.min(base * (1 + policy.jitter), policy.maxDelay);
  return Math.round(shortest + Math.random() * (longest - shortest));
}
