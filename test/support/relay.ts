import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { freePort } from '../launcher/index.js';
import { onCleanup } from './cleanup.js';
import { RelayLink, type Tap } from './relay-link.js';

/** `'all'` includes connections yet to be made; `'new'` is only those. */
export type Chosen = 'all' | 'new' | 'existing' | ((link: RelayLink) => boolean);

/** A TCP relay on loopback, through which a test can break the network. */
export class Relay {
  /** Every connection made so far, closed ones included. */
  readonly links: RelayLink[] = [];
  /** The target's URL, leading through the relay. */
  readonly url: string;

  private readonly server = createServer({ noDelay: true, allowHalfOpen: true }, (client) =>
    this.accept(client),
  );
  private readonly taps = new Set<Tap>();
  private silenceNew = false;
  private delayMs = 0;

  constructor(
    private targetUrl: string,
    readonly port: number,
  ) {
    const url = Object.assign(new URL(targetUrl), { host: `127.0.0.1:${port}` });
    // Tests choose links and moments by what is sent, so it has to be readable.
    if (url.searchParams.has('sslmode')) url.searchParams.set('sslmode', 'disable');
    this.url = url.href;
  }

  /** Forwards nothing and closes nothing on the chosen connections. Returns the open ones it hit. */
  blackhole(chosen: Chosen = 'all'): RelayLink[] {
    if (chosen === 'all' || chosen === 'new') this.silenceNew = true;
    const links = this.select(chosen);
    for (const link of links) link.blackhole();
    return links.filter((link) => link.open);
  }

  /** Ends a blackhole. With `'new'`, the connections that are silent stay so. */
  restore(chosen: Chosen = 'all'): void {
    if (chosen === 'all' || chosen === 'new') this.silenceNew = false;
    for (const link of this.select(chosen)) link.restore();
  }

  /** Closes the chosen connections at both ends. */
  cut(chosen: Exclude<Chosen, 'all' | 'new'> = 'existing'): void {
    for (const link of this.select(chosen)) link.cut();
  }

  /** Delays each direction of every connection, so a round trip takes twice this. */
  delay(ms: number): void {
    this.delayMs = ms;
    for (const link of this.links) link.delayMs = ms;
  }

  /** Sends new connections elsewhere, like a name that has moved to another address. */
  retarget(targetUrl: string): void {
    this.targetUrl = targetUrl;
  }

  /** Shows `tap` each chunk before it is forwarded, until the returned function is called. */
  tap(tap: Tap): () => void {
    this.taps.add(tap);
    return () => void this.taps.delete(tap);
  }

  async listen(): Promise<void> {
    await once(this.server.listen(this.port, '127.0.0.1'), 'listening');
  }

  /** Cuts every connection and refuses new ones, until `listen`. */
  async close(): Promise<void> {
    this.cut();
    await new Promise((resolve) => this.server.close(resolve));
  }

  private accept(client: Socket): void {
    const { hostname, port } = new URL(this.targetUrl);
    const link = new RelayLink(client, { host: hostname, port: Number(port || 5432) }, (...seen) =>
      this.taps.forEach((tap) => tap(...seen)),
    );
    link.delayMs = this.delayMs;
    if (this.silenceNew) link.blackhole();
    this.links.push(link);
  }

  private select(chosen: Chosen): RelayLink[] {
    if (chosen === 'new') return [];
    return typeof chosen === 'function' ? this.links.filter(chosen) : this.links;
  }
}

export async function startRelay(targetUrl: string): Promise<Relay> {
  const relay = new Relay(targetUrl, await freePort());
  await relay.listen();
  onCleanup(() => relay.close());
  return relay;
}
