import { OutboxDashboardModule } from 'nestjs-pg-outbox/dashboard';
import { OutboxTelemetryModule } from 'nestjs-pg-outbox/telemetry';

console.log(OutboxDashboardModule.name, OutboxTelemetryModule.name);
