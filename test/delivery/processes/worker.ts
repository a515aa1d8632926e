import 'reflect-metadata';
import type { AddressInfo } from 'node:net';
import { Controller, Inject, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  OutboxEvents,
  type OutboxMessage,
  OutboxModule,
  OutboxService,
} from '../../../lib/index.js';
import { type Definition, subscribe } from '../stage/recorder.js';
import { type Behaviour, behaviours, nextCommand, report } from './behaviours.js';

const { url, behaviour, definition } = JSON.parse(process.env.WORKER as string) as {
  url: string;
  behaviour: Behaviour;
  definition: Definition;
};

const { provider } = subscribe(definition, async (payload: number, message: OutboxMessage) => {
  report({ type: 'started', payload });
  message.signal.addEventListener('abort', () => report({ type: 'aborted', payload }));
  try {
    await behaviours[behaviour](payload, message, app.get(OutboxService));
    report({ type: 'ended', payload });
  } catch (error) {
    report({ type: 'ended', payload, error: String(error) });
    throw error;
  }
});

@Controller()
class OrdersController {
  constructor(@Inject(OutboxService) private readonly outbox: OutboxService) {}

  /** Publishes only after the drain, while Nest waits for the HTTP server to close. */
  @Post()
  async place(): Promise<void> {
    report({ type: 'requested' });
    await nextCommand();
    await this.outbox.drain();
    await this.outbox.transaction((tx) => this.outbox.publish('follow.up', 'request', { tx }));
  }
}

@Module({
  imports: [OutboxModule.forRoot({ connectionString: url })],
  providers: [provider],
  controllers: [OrdersController],
})
class WorkerModule {}

const app = await NestFactory.create(WorkerModule, { logger: ['error'] });
app.enableShutdownHooks();
app.get(OutboxEvents).events$.subscribe((event) => {
  if (event.type === 'lease-lost') report(event);
});
await app.listen(0, '127.0.0.1');
report({ type: 'ready', port: (app.getHttpServer().address() as AddressInfo).port });
process.on('message', (command) => {
  if (command === 'close') void app.close().then(() => process.channel?.unref());
});
