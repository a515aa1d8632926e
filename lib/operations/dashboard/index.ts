export type { OutboxDashboardOptions } from './dashboard-options.js';
export { OutboxDashboardModule } from './dashboard.module.js';
