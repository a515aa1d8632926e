import { Logger } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { canReplicate } from './database/can-replicate.js';

const { DATABASE_URL: connectionString, PORT = '3000' } = process.env;
if (!connectionString) throw new Error('Set DATABASE_URL, or start the shop with "npm run sample"');

const search = await canReplicate(connectionString);
const app = await NestFactory.create(AppModule.register({ connectionString, search }), {
  logger: ['warn'],
});
if (!search)
  new Logger('Shop').warn('This database cannot replicate, so the product search is off');

// Without this, SIGTERM would end the process in the middle of its handlers.
app.enableShutdownHooks();
await app.listen(PORT, '127.0.0.1');
