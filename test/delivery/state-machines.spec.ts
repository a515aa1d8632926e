import fc from 'fast-check';
import { ClaimBuffer } from '../../lib/delivery/claim-buffer.js';
import { ClaimCursor } from '../../lib/delivery/claim-cursor.js';
import { ClaimSizer } from '../../lib/delivery/claim-sizer.js';
import { Lease, LeasedDelivery } from '../../lib/delivery/lease.js';
import { Quarantine } from '../../lib/delivery/quarantine.js';
import { TokenMemory } from '../../lib/delivery/token-memory.js';
import { Gate } from '../../lib/delivery/wake/gate.js';

const SEEDED = { seed: 20_270_102, numRuns: 300 };
const long = { maxLength: 60, size: 'max' } as const;

describe('the claim cursor', () => {
  const moments = fc.record({
    commits: fc.array(fc.integer({ min: 1, max: 200 }), { maxLength: 6 }),
    limit: fc.integer({ min: 1, max: 5 }),
    scanMs: fc.constantFrom(0, 0.1, 20, 2000),
    elapsedMs: fc.constantFrom(0, 1, 100, 1000),
  });

  it('claims every message, wherever its commit lands, and then sleeps', () => {
    fc.assert(
      fc.property(fc.array(moments, long), (history) => {
        const cursor = new ClaimCursor();
        const ready = new Set<number>();
        let now = 1;
        const claim = (limit: number, scanMs: number) => {
          const scan = cursor.begin(now);
          const found = [...ready]
            .filter((seq) => seq > scan.after)
            .toSorted((a, b) => a - b)
            .slice(0, limit);
          for (const seq of found) ready.delete(seq);
          const reply = {
            position: found.at(-1) ?? scan.after,
            more: found.length === limit,
            scanMs,
            count: found.length,
          };
          cursor.end(scan, reply, now);
        };
        for (const { commits, limit, scanMs, elapsedMs } of history) {
          now += elapsedMs;
          for (const seq of commits) ready.add(seq);
          if (commits.length > 0) cursor.wake(now);
          if (cursor.dueAt <= now) claim(limit, scanMs);
        }
        for (let claims = 0; claims < 200 && cursor.dueAt < Infinity; claims++) {
          expect(cursor.dueAt).toBeLessThanOrEqual(now + 5000);
          now = Math.max(now, cursor.dueAt);
          claim(3, 1);
        }
        expect([[...ready], cursor.dueAt]).toEqual([[], Infinity]);
      }),
      SEEDED,
    );
  });

  it.each([
    [undefined, ['k']],
    [2, undefined],
  ])(
    'tells of freed keys that it kept back, unless the claim found its own in order (%s)',
    (keysInOrder, told) => {
      const cursor = new ClaimCursor();
      cursor.end(cursor.begin(1), { position: 5, more: true, count: 5, keysInOrder: 5 }, 2);
      cursor.free(['k']);
      const scan = cursor.begin(3);
      expect(scan).toEqual({ after: 0, tidy: false, freedKeys: undefined });
      cursor.end(scan, { position: 7, more: false, keysInOrder }, 4);
      expect([cursor.dueAt < Infinity, cursor.begin(5).freedKeys]).toEqual([Boolean(told), told]);
    },
  );

  it('keeps a wake-up that comes while a claim is in flight', () => {
    const cursor = new ClaimCursor();
    const scan = cursor.begin(10);
    cursor.wake(11);
    cursor.end(scan, { position: 0, more: false, wakeInMs: 5000 }, 12);
    expect(cursor.dueAt).toBeLessThanOrEqual(12);
  });
});

describe('the claim sizer', () => {
  const idle = { waiting: 0, waitingBytes: 0, busyWorkers: 0 };
  const durations = fc.array(fc.double({ min: 0, max: 1e6, noNaN: true }), { maxLength: 20 });

  it('always fills an idle subscriber, in whole and bounded claims', () => {
    fc.assert(
      fc.property(
        fc.integer({ min: 1, max: 100_000 }),
        durations,
        durations,
        (concurrency, handlers, trips) => {
          const sizer = new ClaimSizer({ concurrency });
          handlers.forEach((ms) => sizer.observeHandler(ms));
          trips.forEach((ms) => sizer.observeRoundTrip(ms));
          const [limit, run] = [sizer.limit(idle), sizer.run()];
          expect([limit, run].every((n) => Number.isInteger(n) && n >= 1 && n <= 10_000)).toBe(
            true,
          );
          expect(limit).toBeGreaterThanOrEqual(Math.min(concurrency, 1000));
        },
      ),
      SEEDED,
    );
  });

  it.each([
    ['hundreds for quick handlers', 0.05, 200, 10_000],
    ['nothing ahead for slow ones', 5000, 10, 10],
  ])('claims %s', (_, handlerMs, least, most) => {
    const sizer = new ClaimSizer({ concurrency: 10 });
    sizer.observeHandler(handlerMs);
    expect(sizer.limit(idle)).toBeGreaterThanOrEqual(least);
    expect(sizer.limit(idle)).toBeLessThanOrEqual(most);
    expect(sizer.limit({ ...idle, waiting: 1, waitingBytes: 2 ** 26 })).toBeLessThanOrEqual(0);
  });
});

describe('the claim buffer', () => {
  it('gives the keyless and the head of each key in order, less those given back', () => {
    const claimed = fc.record({
      key: fc.constantFrom(null, null, 'a', 'b'),
      released: fc.boolean(),
    });
    fc.assert(
      fc.property(fc.array(claimed, { maxLength: 5000, size: 'max' }), (messages) => {
        const lease = new Lease('token', () => Promise.resolve());
        const deliveries = messages.map(
          ({ key }, seq) =>
            new LeasedDelivery(
              { seq, key, id: '', topic: '', createdAt: 0, payload: '', details: null },
              'test',
              lease,
            ),
        );
        for (const delivery of deliveries) lease.unfinished.add(delivery);
        const buffer = new ClaimBuffer();
        buffer.add(lease);
        for (const each of deliveries)
          if (messages[each.stored.seq]?.released) each.state = 'finished';
        const given = [];
        for (let next; (next = buffer.peek()); buffer.shift()) given.push(next.stored.seq);

        const isFree = (key: string | null, seq: number) =>
          !key || messages.findIndex((m) => m.key === key) === seq;
        expect(given).toEqual(
          messages.flatMap(({ key, released }, seq) =>
            !released && isFree(key, seq) ? [seq] : [],
          ),
        );
      }),
      { ...SEEDED, numRuns: 15 },
    );
  });
});

describe('the token memory', () => {
  it('disowns an unanswered claim for a whole lease after the next write, and never a held one', () => {
    const events = fc.array(
      fc.tuple(fc.constantFrom('held', 'ended', 'unanswered'), fc.nat(400)),
      long,
    );
    fc.assert(
      fc.property(events, (history) => {
        const memory = new TokenMemory(1000);
        const held = new Set<string>();
        const owedUntil = new Map<string, number>();
        let now = 0;
        for (const [fate, elapsedMs] of history) {
          now += elapsedMs;
          const token = memory.issue();
          if (fate === 'held') held.add(token);
          if (fate === 'unanswered') {
            memory.doubt([]);
            expect(memory.unwritten).toBe(true);
            owedUntil.set(token, now + 1000);
          }
          memory.written(now);
          const disowned = memory.disowned(held);
          expect(disowned.filter((each) => held.has(each))).toEqual([]);
          expect(
            [...owedUntil].filter(([each, until]) => now <= until && !disowned.includes(each)),
          ).toEqual([]);
          expect(memory.unwritten).toBe(false);
        }
      }),
      { ...SEEDED, numRuns: 100 },
    );
  });
});

describe('the quarantine', () => {
  it('admits one subscriber at a time, in the order of asking, and tells the next', () => {
    fc.assert(
      fc.property(fc.array(fc.tuple(fc.boolean(), fc.nat(3)), long), (moves) => {
        const quarantine = new Quarantine();
        let told: number | undefined;
        const callers = [0, 1, 2, 3].map((n) => () => void (told = n));
        let queue: number[] = [];
        for (const [enters, n] of moves) {
          const [first] = queue;
          told = undefined;
          queue = enters ? [...new Set([...queue, n])] : queue.filter((other) => other !== n);
          if (enters) expect(quarantine.enter(callers[n]!)).toBe(queue[0] === n);
          else quarantine.leave(callers[n]!);
          if (!enters && first === n) expect(told).toBe(queue[0]);
        }
      }),
      { ...SEEDED, numRuns: 100 },
    );
  });
});

describe('a gate', () => {
  it('wakes its sleepers on each notification and on closing, and closes again once all is quiet', () => {
    const events = fc.constantFrom('work', 'crowded', 'opened', 'poll', 'held', 'covered');
    fc.assert(
      fc.property(fc.array(fc.tuple(events, fc.nat(30), fc.nat(50)), long), (history) => {
        let wakes = 0;
        const claimer = { hungry: true, claimed: 0 };
        const gate = new Gate('topic', [{ claimer, wake: () => wakes++, anticipate() {} }]);
        let now = 0;
        for (const [event, elapsedMs, claimed] of history) {
          const [wakesBefore, wasOpen] = [wakes, gate.state === 'open'];
          now += elapsedMs;
          claimer.claimed += claimed;
          if (event === 'opened' || gate.overrun) gate.opened(now);
          else if (event === 'work' || event === 'crowded') gate.notified(event === 'crowded', now);
          else if (wasOpen && event === 'poll') gate.poll(now);
          else if (wasOpen && event !== 'poll') gate.became(event, now);
          else continue;
          if (gate.state !== 'open' || (wasOpen && event !== 'opened'))
            expect(wakes).toBeGreaterThan(wakesBefore);
        }
        gate.opened(now);
        const giveUpAt = now + 2500;
        while (!gate.poll((now += 10)) && now < giveUpAt);
        expect(now).toBeLessThan(giveUpAt);
      }),
      { ...SEEDED, numRuns: 100 },
    );
  });
});
