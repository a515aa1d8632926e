import { Injectable } from '@nestjs/common';

export interface Mail {
  to: string;
  subject: string;
}

export type MailOutcome = 'sent' | 'busy' | 'no-such-mailbox';

/**
 * Stands in for a mail service, and sends nothing. The server of `busy.example` takes a mail at the
 * third try, and `gone.example` has no mailboxes.
 */
@Injectable()
export class Mailer {
  readonly tries: (Mail & { outcome: MailOutcome })[] = [];

  async send(mail: Mail): Promise<MailOutcome> {
    const outcome = this.outcomeOf(mail);
    this.tries.push({ ...mail, outcome });
    return outcome;
  }

  private outcomeOf({ to, subject }: Mail): MailOutcome {
    if (to.endsWith('@gone.example')) return 'no-such-mailbox';
    const earlier = this.tries.filter((mail) => mail.subject === subject).length;
    return to.endsWith('@busy.example') && earlier < 2 ? 'busy' : 'sent';
  }
}
