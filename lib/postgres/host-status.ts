import type { PrimaryLocation } from '../events/primary.events.js';
import { locationOf } from './findings.js';
import type { Report } from './probe.js';

/** What a host is, as `Database.probeHosts` finds it. */
export interface HostStatus extends PrimaryLocation {
  /** Whether it is listed under the `direct` option. */
  readonly direct: boolean;
  /** `deposed` is writable, but another host of its cluster is on a newer timeline. */
  readonly role: 'primary' | 'deposed' | 'standby' | 'read-only' | 'unreachable';
  /** Why it is `unreachable`, which includes a refused login. Holds no password. */
  readonly error?: string;
}

export function hostStatus(report: Report, all: readonly Report[], direct: boolean): HostStatus {
  if ('error' in report) {
    const { host, port } = report.route.host;
    return { host, port, direct, role: 'unreachable', error: report.error.message };
  }
  const { role, systemId, timeline = Infinity } = report.identity;
  const overtaken = all.some(
    (other) =>
      'identity' in other &&
      other.identity.systemId === systemId &&
      (other.identity.timeline ?? 0) > timeline,
  );
  return {
    ...locationOf(report),
    direct,
    role: role === 'primary' && overtaken ? 'deposed' : role,
  };
}
