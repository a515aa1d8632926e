import { ReplicationProtocolError } from '../errors.js';

/** Reads the fields of one frame in order, and never past its end. */
export class FrameReader {
  private offset = 0;

  constructor(private readonly frame: Buffer) {}

  skip(length: number): number {
    const start = this.offset;
    this.offset += length;
    if (this.offset > this.frame.length) throw this.fault('is cut short', start);
    return start;
  }

  byte(): number {
    return this.frame[this.skip(1)] as number;
  }

  tag(): string {
    return String.fromCharCode(this.byte());
  }

  uint16(): number {
    return this.frame.readUInt16BE(this.skip(2));
  }

  uint32(): number {
    return this.frame.readUInt32BE(this.skip(4));
  }

  lsn(): bigint {
    return this.frame.readBigUInt64BE(this.skip(8));
  }

  countedText(): string {
    const start = this.skip(this.uint32());
    return this.frame.toString('utf8', start, this.offset);
  }

  terminatedText(): string {
    const end = this.frame.indexOf(0, this.offset);
    if (end < 0) throw this.fault('is cut short', this.offset);
    return this.frame.toString('utf8', this.skip(end + 1 - this.offset), end);
  }

  finish(): void {
    if (this.offset < this.frame.length) throw this.fault('has surplus bytes', this.offset);
  }

  /** For the tag that was just read. */
  unknown(what: string, tag: string): Error {
    return this.fault(`has the unknown ${what} ${JSON.stringify(tag)}`, this.offset - 1);
  }

  private fault(problem: string, offset: number): Error {
    return new ReplicationProtocolError(
      `A replication message of ${this.frame.length} bytes ${problem} at byte ${offset}`,
    );
  }
}
