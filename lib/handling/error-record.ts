import { inspect } from 'node:util';

/** A failure as it is kept in a message's history. */
export interface ErrorRecord {
  readonly name: string;
  readonly message: string;
  readonly stack?: string;
}

const MAX_MESSAGE_LENGTH = 2000;
const MAX_STACK_LENGTH = 4000;
const MAX_CAUSES = 3;

/** Anything may be thrown, and all of it must fit in jsonb, or the outcome could never be written. */
export function recordError(thrown: unknown): ErrorRecord {
  try {
    const error = thrown as Partial<Error> | null | undefined;
    const stack = [];
    for (let link = error; typeof link?.stack === 'string' && stack.length <= MAX_CAUSES;) {
      stack.push(storable(link.stack, MAX_STACK_LENGTH));
      link = link.cause as Partial<Error> | undefined;
    }
    const message = typeof thrown === 'string' ? thrown : error?.message;
    return {
      name: storable(typeof error?.name === 'string' ? error.name : 'Error', 200),
      message: storable(
        typeof message === 'string' ? message : inspect(thrown),
        MAX_MESSAGE_LENGTH,
      ),
      stack: stack.length > 0 ? stack.join('\nCaused by: ') : undefined,
    };
  } catch {
    return { name: 'Error', message: 'The handler threw a value that cannot be read' };
  }
}

function storable(text: string, maxLength: number): string {
  // oxlint-disable-next-line no-control-regex
  return text.slice(0, maxLength).replace(/[\0\p{Surrogate}]/gu, '\uFFFD');
}
