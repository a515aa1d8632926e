import { Module } from '@nestjs/common';
import { OutboxDashboardModule } from 'nestjs-pg-outbox/dashboard';
import { OutboxTelemetryModule } from 'nestjs-pg-outbox/telemetry';
import { LoopbackGuard } from './loopback.guard.js';
import { MetricsController } from './metrics.controller.js';

@Module({
  imports: [
    OutboxDashboardModule.forRoot({ guards: [LoopbackGuard] }),
    OutboxTelemetryModule.forRoot(),
  ],
  controllers: [MetricsController],
})
export class OperationsModule {}
