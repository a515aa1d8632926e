import ms from 'ms';

const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
const roughly = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

/** A pile below this is counted, even beside others that are estimated. */
const LEAST_ESTIMATE = 1000;

export function formatCount(count: number, estimated = false): string {
  return estimated && count > LEAST_ESTIMATE
    ? `~${roughly.format(count)}`
    : count.toLocaleString('en');
}

/** As in "1 dead letter" and "2 dead letters". */
export function counted(count: number, noun: string, estimated = false): string {
  return `${formatCount(count, estimated)} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatDuration(durationMs: number): string {
  return ms(Math.max(Math.round(durationMs), 0));
}

export function formatAge(time: Date | null): string {
  return time ? `${formatDuration(Math.max(Date.now() - time.getTime(), 1000))} ago` : 'never';
}

export function formatBytes(bytes: number | null): string {
  if (bytes === null) return '-';
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${roughly.format(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

export function formatDue(time: Date): string {
  const waitMs = time.getTime() - Date.now();
  return waitMs > 0 ? `in ${formatDuration(Math.max(waitMs, 1000))}` : formatAge(time);
}
