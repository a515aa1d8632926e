import { Test } from '@nestjs/testing';
import { OutboxTestingModule } from 'nestjs-pg-outbox/testing';
import { firstValueFrom } from 'rxjs';
import { Greeter } from './greeter.js';

it('greets without a database', async () => {
  const module = await Test.createTestingModule({
    imports: [OutboxTestingModule.forRoot()],
    providers: [Greeter],
  }).compile();
  await module.init();

  await module.get(Greeter).join('tester');
  await module.get(OutboxTestingModule).flush();

  expect(await firstValueFrom(module.get(Greeter).greetings$)).toBe('Hello tester, on attempt 1');
  await module.close();
});
