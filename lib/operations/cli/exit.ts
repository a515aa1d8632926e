import { OutboxError } from '../../errors.js';

export const ExitCode = {
  done: 0,
  /** Refused, declined, not found, or an error of the server. */
  failed: 1,
  usage: 2,
  unreachable: 3,
  /** `doctor` found a problem. */
  unhealthy: 4,
} as const;

export class CliError extends OutboxError {
  static override readonly brand: string = 'CliError';

  constructor(
    message: string,
    readonly exitCode: number,
  ) {
    super(message);
  }
}
