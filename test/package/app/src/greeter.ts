import { Injectable } from '@nestjs/common';
import { defineTopic, type OutboxMessage, OutboxService, OutboxSubscriber } from 'nestjs-pg-outbox';
import { ReplaySubject } from 'rxjs';

export const userJoined = defineTopic<{ name: string }>('user.joined');

@Injectable()
export class Greeter {
  readonly greetings$ = new ReplaySubject<string>();

  constructor(private readonly outbox: OutboxService) {}

  async join(name: string): Promise<void> {
    await this.outbox.transaction((tx) => this.outbox.publish(userJoined, { name }, { tx }));
  }

  @OutboxSubscriber(userJoined, { name: 'greet' })
  greet(user: { name: string }, message: OutboxMessage): void {
    this.greetings$.next(`Hello ${user.name}, on attempt ${message.attempt}`);
  }
}
