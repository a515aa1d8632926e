import { migrationSql } from '../../lib/index.js';
import { createStage } from '../delivery/stage/index.js';
import { claimRequest, ExchangeClient } from './exchange-client.js';

const HOUR_MS = 3_600_000;

async function connect() {
  const stage = await createStage();
  await stage.query(migrationSql());
  const worker = await ExchangeClient.register(await stage.pool.connect());
  const publish = (payload: string, key: string | null, topic = 'a', delay: string | null = null) =>
    stage.query('select outbox.publish($1, $2, key => $3, delay => $4)', [
      topic,
      JSON.stringify(payload),
      key,
      delay,
    ]);
  const claim = async (changes = {}) => {
    const request = claimRequest({ run: 10, ...changes });
    const reply = (await worker.exchange({ claim: request })).claim;
    const messages = await worker.read(request.token);
    const settle = (outcome: object) =>
      worker.exchange({
        leases: [
          {
            token: request.token,
            renew: false,
            handled: '{}',
            outcomes: messages.map(({ seq }) => ({ seq, ...outcome })),
          },
        ],
      });
    const taken = messages.map(({ payload }) => JSON.parse(payload));
    return { taken, keysInOrder: reply?.keysInOrder, settle };
  };
  return { stage, publish, claim };
}

describe('a keyed claim from the start', () => {
  it('takes what it scans with no look-ups, past a few keys that run or wait', async () => {
    const { publish, claim } = await connect();
    await publish('retried', 'w');
    await (await claim()).settle({ spent: true, delayMs: HOUR_MS });
    await publish('running', 'r');
    await claim();
    await publish('behind running', 'r');
    await publish('later', 'k', 'a', '1 hour');
    for (const [payload, key] of Object.entries({ k1: 'k', l1: 'l', plain: null, k2: 'k' }))
      await publish(payload, key);
    expect(await claim()).toMatchObject({ taken: ['k1', 'l1', 'plain', 'k2'], keysInOrder: 2 });
  });

  it.each([
    ['waits for a retry', { spent: true, delayMs: HOUR_MS }],
    ['is a dead letter', { reason: 'rejected', error: { name: 'Error', message: 'No' } }],
  ])('does not overtake a head that %s', async (_, outcome) => {
    const { publish, claim } = await connect();
    await publish('head', 'k');
    await (await claim()).settle(outcome);
    await publish('follower', 'k');
    await publish('free', 'l');
    expect((await claim()).taken).toEqual(['free']);
  });

  it('does not overtake a retry that lies behind more timers than it looks at', async () => {
    const { publish, claim } = await connect();
    for (let n = 0; n < 5; n++) await publish('timer', null, 'a', '1 hour');
    await publish('head', 'k');
    await (await claim()).settle({ spent: true, delayMs: HOUR_MS });
    await publish('follower', 'k');
    expect((await claim()).taken).toEqual([]);
  });

  it('does not overtake a head on a topic that it does not handle', async () => {
    const { publish, claim } = await connect();
    await publish('head', 'k', 'b');
    await publish('follower', 'k');
    expect((await claim({ topics: ['a'] })).taken).toEqual([]);
  });

  it('does not overtake parked followers', async () => {
    const { stage, publish, claim } = await connect();
    for (const payload of ['head', 'parked', 'last']) await publish(payload, 'k');
    await stage.query(`update outbox.deliveries set state = 'parked' where payload = '"parked"'`);
    expect((await claim()).taken).toEqual(['head', 'parked']);
  });

  it('puts a delayed message where it fell due', async () => {
    const { stage, publish, claim } = await connect();
    await publish('delayed', 'k', 'a', '1 hour');
    await publish('prompt', 'k');
    await stage.query(
      `update outbox.deliveries set wake_at = now(), due_at = now() where state = 'timer'`,
    );
    expect((await claim()).taken).toEqual(['prompt', 'delayed']);
  });

  it('takes no more of a key than a run', async () => {
    const { publish, claim } = await connect();
    for (const payload of ['1', '2', '3']) await publish(payload, 'k');
    expect((await claim({ run: 2 })).taken).toEqual(['1', '2']);
  });
});

it('a keyed claim that resumes does not overtake a commit that landed behind its position', async () => {
  const { publish, claim } = await connect();
  await publish('late', 'k');
  await publish('follower', 'k');
  expect((await claim({ after: 1 })).taken).toEqual(['late']);
});
