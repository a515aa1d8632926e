import {
  defer,
  firstValueFrom,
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

/** Fails with the signal's reason once it has aborted, and otherwise never ends. */
export function failOnAbort(signal: AbortSignal): Observable<never> {
  return aborted(signal).pipe(
    map((): never => {
      throw signal.reason;
    }),
  );
}

/** The first value of `source`. Rejects, and unsubscribes, when the signal aborts. */
export function unlessAborted<T>(source: ObservableInput<T>, signal: AbortSignal): Promise<T> {
  return firstValueFrom(merge(source, failOnAbort(signal)));
}
