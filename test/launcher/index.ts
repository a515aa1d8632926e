export { findBinaries, INSTALL_HINT, serverAccount } from './binaries.js';
export { Cluster } from './cluster.js';
export { findServer, type Server } from './find-server.js';
export { freePort } from './free-port.js';
export type { StopMode } from './postmaster.js';
export { queryOnce } from './query-once.js';
export { type Settings, TEST_SETTINGS } from './settings.js';
export { until } from './until.js';
