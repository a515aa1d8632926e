import { setTimeout as sleep } from 'node:timers/promises';
import type { Relay } from '../../support/index.js';

/** The round trips that go through `relay` in the next `ms`. A slow machine only makes them fewer. */
export async function roundTripsDuring(relay: Relay, ms: number): Promise<number> {
  let count = 0;
  const stop = relay.tap((_link, _chunk, direction) => {
    if (direction === 'toServer') count++;
  });
  await sleep(ms);
  stop();
  return count;
}

export const isClaim = (statement: string): boolean => statement.includes('"claim":{');
export const isAcknowledgement = (statement: string): boolean => statement.includes('"handled"');

/** Silences the connection of the next matching statement: before it reaches the server, or after. */
export function hangNext(
  relay: Relay,
  matches: (statement: string) => boolean,
  lost: 'request' | 'answer',
): Promise<void> {
  return new Promise((resolve) => {
    const stop = relay.tap((link, chunk, direction) => {
      if (direction !== 'toServer' || !matches(chunk.toString())) return;
      link.blackhole(lost === 'answer' ? 'toClient' : undefined);
      stop();
      resolve();
    });
  });
}
