import { inspect } from 'node:util';
import { errorChain } from '../error-chain.js';

/** A failure as it is kept in a message's history. */
export interface ErrorRecord {
  readonly name: string;
  readonly message: string;
  readonly stack?: string;
}

const MAX_NAME_LENGTH = 200;
const MAX_MESSAGE_LENGTH = 2000;
const MAX_STACK_LENGTH = 4000;

/** Whatever was thrown must fit in jsonb, or its outcome could never be written. */
export function recordError(thrown: unknown): ErrorRecord {
  const chain = errorChain(thrown);
  const { name, message } = chain[0] ?? { name: undefined, message: thrown };
  const stacks = chain.flatMap(({ stack }) =>
    typeof stack === 'string' ? storable(stack, MAX_STACK_LENGTH) : [],
  );
  return {
    name: storable(typeof name === 'string' ? name : 'Error', MAX_NAME_LENGTH),
    message: storable(typeof message === 'string' ? message : describe(thrown), MAX_MESSAGE_LENGTH),
    stack: stacks.join('\nCaused by: ') || undefined,
  };
}

function describe(thrown: unknown): string {
  return inspect(thrown, { customInspect: false, showProxy: true });
}

function storable(text: string, maxLength: number): string {
  // oxlint-disable-next-line no-control-regex
  return text.slice(0, maxLength).replace(/[\0\p{Surrogate}]/gu, '\uFFFD');
}
