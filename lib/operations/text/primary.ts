import type { PrimaryLocation } from '../../events/primary.events.js';
import { hostLabel } from '../../postgres/hosts.js';

export function describePrimary(primary: PrimaryLocation): string {
  return `${hostLabel(primary)}${primary.timeline === undefined ? '' : `, timeline ${primary.timeline}`}`;
}
