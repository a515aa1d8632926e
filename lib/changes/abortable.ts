import {
  defer,
  firstValueFrom,
  from,
  fromEvent,
  map,
  merge,
  type Observable,
  type ObservableInput,
  of,
} from 'rxjs';

/** Emits once the signal has aborted, also if it already has. */
export function aborted(signal: AbortSignal): Observable<unknown> {
  return defer(() => (signal.aborted ? of(undefined) : fromEvent(signal, 'abort')));
}

/** The first value of `source`. Rejects, and unsubscribes, when the signal aborts. */
export function unlessAborted<T>(source: ObservableInput<T>, signal: AbortSignal): Promise<T> {
  const failure$ = aborted(signal).pipe(
    map((): never => {
      throw signal.reason;
    }),
  );
  return firstValueFrom(merge(from(source), failure$));
}
