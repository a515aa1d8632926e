export type Settings = Readonly<Record<string, string | number | boolean>>;

export const BASE_SETTINGS: Settings = {
  listen_addresses: '127.0.0.1',
  unix_socket_directories: '',
  wal_level: 'logical',
  max_connections: 400,
  max_replication_slots: 64,
  max_wal_senders: 64,
  wal_retrieve_retry_interval: '100ms',
  // Kept in the data folder, so that a killed server leaves nothing behind in /dev/shm.
  dynamic_shared_memory_type: 'mmap',
};

/** For servers that need not survive a power cut. They still survive being killed. */
export const TEST_SETTINGS: Settings = { fsync: 'off' };

export function configurationLines(settings: Settings): string {
  return Object.entries(settings)
    .map(([name, value]) => `${name} = '${String(value).replaceAll("'", "''")}'\n`)
    .join('');
}
