export { OutboxTelemetryModule, type OutboxTelemetryOptions } from './telemetry.module.js';
