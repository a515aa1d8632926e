import { OutboxError } from '../../errors.js';

/** The library writes the whole message of these, so they cannot quote a payload. */
const OWN_WORDS = new Set([
  'CommitUnknownError',
  'HandlerTimeoutError',
  'InvalidOptionsError',
  'LeaseLostError',
  'NoPrimaryError',
  'QueryTimeoutError',
  'SchemaError',
  'StaleWriterError',
  'TransactionRequiredError',
]);

/** For the errors of the library's own connections. */
export function errorMessage(error: unknown): string {
  const { message, code } = (error ?? {}) as { message?: string; code?: string };
  return message || code || String(error);
}

/** The class of whatever was thrown, as one of few values. */
export function errorType(error: unknown): string {
  const { name, constructor } = (error ?? {}) as Partial<Error>;
  if (typeof (error as Partial<Error> | null)?.stack !== 'string') return '_OTHER';
  const type = name === 'Error' || name === 'error' ? constructor?.name : name;
  return typeof type === 'string' && /^[\w$]{1,64}$/.test(type) ? type : 'Error';
}

/**
 * What the app's code threw, and where. Its message is left out: those of parsers, validators and
 * database constraints quote the data that they refuse.
 */
export function errorWithoutData(error: unknown): string {
  if (error instanceof OutboxError && OWN_WORDS.has(error.name))
    return `${error.name}: ${error.message}`;
  const { message, stack, cause } = (error ?? {}) as Partial<Error>;
  if (typeof stack !== 'string') return 'a value that is not an Error';
  // fetch and several ORMs wrap the error that has the code.
  const code = codeOf(error) ?? codeOf(cause);
  const hint = code === undefined ? '' : ` ${code}`;
  // The stack starts with the message, whose lines may look like frames.
  const messageAt = typeof message === 'string' ? stack.indexOf(message) : -1;
  const frames = messageAt < 0 ? '' : stack.slice(messageAt + (message as string).length);
  const frame = /^ +(at (?!.*\bnode:).*:\d+:\d+\)?)$/m.exec(frames)?.[1];
  return `${errorType(error)}${hint}${frame ? ` ${frame}` : ''}`;
}

/** Only what looks like a constant: a name in capitals, a SQLSTATE or a short number. */
function codeOf(error: unknown): string | undefined {
  const { code } = (error ?? {}) as { code?: unknown };
  if (typeof code !== 'string' && typeof code !== 'number') return undefined;
  return /^([A-Z][A-Z\d_.]{0,39}|[A-Z\d]{1,5})$/.test(String(code)) ? String(code) : undefined;
}
