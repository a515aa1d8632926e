import { isObservable, lastValueFrom, type Observable, takeUntil } from 'rxjs';
import { failOnAbort } from '../abort-signal.js';

interface Abortable {
  readonly signal: AbortSignal;
}

/** Makes a handler's result awaitable: a value, an Observable, or a promise of either. */
export function untilSettled(result: unknown, run: Abortable): unknown {
  if (isObservable(result)) return untilComplete(result, run);
  const promise = result as PromiseLike<unknown> | null | undefined;
  if (typeof promise?.then !== 'function') return result;
  return Promise.resolve(promise).then((value) =>
    isObservable(value) ? untilComplete(value, run) : value,
  );
}

/** When the signal aborts, the Observable is unsubscribed and fails with the signal's reason. */
function untilComplete(result$: Observable<unknown>, { signal }: Abortable): Promise<unknown> {
  return lastValueFrom(result$.pipe(takeUntil(failOnAbort(signal))), { defaultValue: undefined });
}
