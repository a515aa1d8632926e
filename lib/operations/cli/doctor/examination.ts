import type { Finding } from '../../findings.js';

/** What one check saw, and what in that needs a person. */
export interface Examination {
  readonly facts: readonly string[];
  readonly findings: readonly Finding[];
}

/** `fact` is told only if nothing was found. */
export function allClearUnless(findings: readonly Finding[], fact: string): Examination {
  return { facts: findings.length === 0 ? [fact] : [], findings };
}
