import { Controller, Get } from '@nestjs/common';
import { type DeadLetter, OutboxAdmin } from 'nestjs-pg-outbox';
import { Mailer } from './mailer.js';

@Controller('receipts')
export class ReceiptsController {
  constructor(
    private readonly mailer: Mailer,
    private readonly admin: OutboxAdmin,
  ) {}

  @Get()
  tries(): Mailer['tries'] {
    return this.mailer.tries;
  }

  @Get('dead')
  dead(): Promise<DeadLetter[]> {
    return this.admin.deadLetters({ subscription: 'send-receipt' });
  }
}
