// A process of its own, because jest cannot load Fastify's adapter on Node 20.
import {
  type CanActivate,
  type ExecutionContext,
  Inject,
  Injectable,
  Module,
  SetMetadata,
  VersioningType,
} from '@nestjs/common';
import { NestFactory, Reflector } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { map } from 'rxjs';
import { OutboxModule } from '../../../lib/index.js';
import { OutboxDashboardModule } from '../../../lib/operations/dashboard/index.js';

@Injectable()
class Accounts {
  roleOf(name: unknown) {
    return name === 'ada' ? 'operator' : 'customer';
  }
}

@Module({ providers: [Accounts], exports: [Accounts] })
class AccountsModule {}

/** Like most role guards, it admits everyone to a route that names no role. */
@Injectable()
class RoleGuard implements CanActivate {
  constructor(
    @Inject(Accounts) private readonly accounts: Accounts,
    @Inject(Reflector) private readonly reflector: Reflector,
  ) {}

  canActivate(context: ExecutionContext) {
    const role = this.reflector.get<string | undefined>('role', context.getHandler());
    return (
      !role || role === this.accounts.roleOf(context.switchToHttp().getRequest().headers['x-user'])
    );
  }
}

const access = {
  guards: [RoleGuard],
  imports: [AccountsModule],
  decorators: [SetMetadata('role', 'operator')],
};

@Module({
  imports: [
    OutboxModule.forRoot({ connectionString: process.env.DATABASE_URL }),
    OutboxDashboardModule.forRoot(access),
    OutboxDashboardModule.forRoot({ ...access, path: 'ops/view', readOnly: true }),
  ],
})
class AppModule {}

// Each of these global settings could get in the dashboard's way.
const app = await NestFactory.create(
  AppModule,
  process.env.PLATFORM === 'Fastify' ? new FastifyAdapter() : new ExpressAdapter(),
);
app.setGlobalPrefix('api').enableVersioning({ type: VersioningType.URI, defaultVersion: '2' });
app.useGlobalInterceptors({
  intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))),
});
app.enableCors({ origin: true, credentials: true });
await app.listen(0, '127.0.0.1');
process.send!(await app.getUrl());
