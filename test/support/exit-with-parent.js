// Preloaded into spawned processes. A 'disconnect' listener would keep them from exiting by themselves.
const parent = process.ppid;
setInterval(() => process.ppid === parent || process.exit(1), 1000).unref();
