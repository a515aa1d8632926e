import type { Duplex } from 'node:stream';

const REST_MS = 16;
/** A read of fewer frames than this has caught up with the server. */
const FEW_FRAMES = 100;
/** This many such reads within one rest's time make a busy stream. */
const BUSY_READS = 4;

/**
 * The server writes each message by itself, and a reader that keeps up is woken for every few of
 * them, which slows both sides. So a busy stream is left unread for a moment, and then read in
 * bulk. A quiet one is read at once.
 */
export class ReadThrottle {
  private resting = false;
  private shortReads = 0;
  private countingSince = 0;

  constructor(
    private readonly socket: Duplex,
    private readonly isPaused: () => boolean,
  ) {}

  afterRead(frames: number, now: number): void {
    if (frames >= FEW_FRAMES || this.resting) return;
    if (now - this.countingSince > REST_MS) {
      this.countingSince = now;
      this.shortReads = 0;
    }
    if (++this.shortReads < BUSY_READS) return;
    this.rest(true);
    setTimeout(() => this.rest(false), REST_MS);
  }

  update(): void {
    if (this.resting || this.isPaused()) this.socket.pause();
    else this.socket.resume();
  }

  private rest(resting: boolean): void {
    this.resting = resting;
    this.update();
  }
}
