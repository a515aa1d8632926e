import { jest } from '@jest/globals';
import { Observable, Subject, type Subscriber } from 'rxjs';
import { StaleWriterError } from '../../lib/postgres/errors.js';
import { reconnect } from '../../lib/postgres/reconnect.js';

function observe() {
  const found$ = new Subject<void>();
  const attempts: Subscriber<void>[] = [];
  const calls: string[] = [];
  new Observable<void>((subscriber) => void attempts.push(subscriber))
    .pipe(
      reconnect(
        { found$ },
        {
          onStale: () => calls.push('stale'),
          onFailure: (_error, failures) => calls.push(`failure ${failures}`),
          onRecovered: (failures) => calls.push(`recovered ${failures}`),
        },
      ),
    )
    .subscribe();
  return { found$, attempts, calls, fail: (error = new Error()) => attempts.at(-1)!.error(error) };
}

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

it('neither waits nor counts a failure when the writer is stale', () => {
  const { attempts, calls, fail } = observe();
  fail(new StaleWriterError('moved'));
  jest.advanceTimersByTime(1);
  expect(attempts).toHaveLength(2);
  attempts[1]!.next();
  expect(calls).toEqual(['stale']);
});

it('backs off after each failure, and counts anew once the source emits', () => {
  const { attempts, calls, fail } = observe();
  fail();
  jest.advanceTimersByTime(60);
  fail();
  jest.advanceTimersByTime(79);
  expect(attempts).toHaveLength(2);
  jest.advanceTimersByTime(41);
  attempts[2]!.next();
  attempts[2]!.next();
  fail();
  expect(calls).toEqual(['failure 1', 'failure 2', 'recovered 2', 'failure 1']);
});

it('ends the wait when a primary is found', () => {
  const { found$, attempts, fail } = observe();
  fail();
  found$.next();
  expect(attempts).toHaveLength(2);
  jest.advanceTimersByTime(5000);
  expect(attempts).toHaveLength(2);
});
