import { randomUUID } from 'node:crypto';
import type { ClientBase } from 'pg';
import type { ClaimRequest, ExchangeReply, ExchangeRequest } from '../../lib/store/exchange.js';
import { claimedMessages } from '../../lib/store/read-claim.js';

export const TOPICS = ['a', 'b'];

export function claimRequest(changes: Partial<ClaimRequest> = {}): ClaimRequest {
  return {
    token: randomUUID(),
    topics: TOPICS,
    after: 0,
    tidy: false,
    freedKeys: undefined,
    awaitCommit: false,
    limit: 10,
    run: 1,
    maxBytes: 2 ** 23,
    suspectAt: 2,
    alone: false,
    maxDeliveries: undefined,
    rateLimit: undefined,
    ...changes,
  };
}

/** Speaks a worker's side of the protocol, one chosen step at a time. */
export class ExchangeClient {
  private constructor(
    readonly client: ClientBase,
    readonly subscription: number,
  ) {}

  static async register(client: ClientBase): Promise<ExchangeClient> {
    const { rows } = await client.query(`select outbox.register($1) -> 'worker' as id`, [
      JSON.stringify([{ name: 'worker', topics: TOPICS }]),
    ]);
    return new ExchangeClient(client, rows[0].id);
  }

  statement(changes: Partial<ExchangeRequest>): string {
    const request = {
      leaseMs: 3_600_000,
      hold: true,
      leases: [],
      disowned: [],
      wakeOthers: false,
      ...changes,
    };
    const literal = this.client.escapeLiteral(JSON.stringify(request));
    return `select outbox.exchange(${this.subscription}, ${literal}) as reply`;
  }

  async exchange(changes: Partial<ExchangeRequest>): Promise<ExchangeReply> {
    return (await this.client.query(this.statement(changes))).rows[0].reply;
  }

  async read(token: string) {
    const text = 'select * from outbox.read_claim($1, $2, 3)';
    return claimedMessages((await this.client.query(text, [this.subscription, token])).rows)!;
  }
}
