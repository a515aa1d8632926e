import { Logger } from '@nestjs/common';
import { printable } from '../text/printable.js';
import { formatDuration } from '../text/quantities.js';
import { Bursts } from './bursts.js';
import { Troubles } from './troubles.js';

export type Level = 'log' | 'warn' | 'error';

export const NO_PRIMARY = 'no primary';

/** Nest's logger, with what it takes to write one line for each trouble and not for each symptom. */
export class Log {
  readonly troubles = new Troubles();
  readonly eachMinute = new Bursts(60_000);
  readonly eachSecond = new Bursts(1000);
  private readonly logger = new Logger('Outbox');

  write(level: Level, line: string): void {
    this.logger[level](printable(line));
  }

  /** Warns, unless the trouble is under way already. */
  begin(trouble: string, reporter: string, line: string): void {
    if (this.troubles.begin(trouble, reporter)) this.write('warn', line);
  }

  /** For a failure that a missing primary would explain, and that is reported again if it lasts. */
  beginUnlessOutage(trouble: string, reporter: string, line: string): void {
    if (this.troubles.has(trouble) || !this.troubles.has(NO_PRIMARY))
      this.begin(trouble, reporter, line);
  }

  /** Writes the line once the last reporter has recovered. */
  end(trouble: string, reporter: string, line: string): void {
    const lastedMs = this.troubles.end(trouble, reporter);
    if (lastedMs !== undefined) this.write('log', `${line} after ${formatDuration(lastedMs)}`);
  }

  close(): void {
    this.eachMinute.close();
    this.eachSecond.close();
  }
}
