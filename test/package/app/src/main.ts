import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { OutboxModule } from 'nestjs-pg-outbox';
import { firstValueFrom } from 'rxjs';
import { Greeter } from './greeter.js';

@Module({
  imports: [OutboxModule.forRoot({ connectionString: process.env.DATABASE_URL })],
  providers: [Greeter],
})
class AppModule {}

async function main(): Promise<void> {
  const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
  const greeter = app.get(Greeter);
  await greeter.join('reader');
  console.log(await firstValueFrom(greeter.greetings$));
  await app.close();
}

void main();
