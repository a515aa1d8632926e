import { Observable, type Observer, type Operator, Subscriber, type Subscription } from 'rxjs';

/**
 * RxJS rethrows a listener's error on a timer, which ends the process. This stream, and every
 * stream piped from it, hands such errors to `report` instead.
 */
export class GuardedObservable<T> extends Observable<T> {
  constructor(
    source: Observable<T>,
    private readonly report: (error: unknown) => void,
  ) {
    super((subscriber) => source.subscribe(subscriber));
  }

  override lift<R>(operator?: Operator<T, R>): Observable<R> {
    return new GuardedObservable(super.lift(operator), this.report);
  }

  override subscribe(
    listener?: Partial<Observer<T>> | ((value: T) => void) | null,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    if (listener instanceof Subscriber) return super.subscribe(listener);
    const observer: Partial<Observer<T>> =
      listener && typeof listener === 'object'
        ? listener
        : {
            next: listener ?? undefined,
            error: error ?? undefined,
            complete: complete ?? undefined,
          };
    return super.subscribe({
      next: (value) => this.guard(() => observer.next?.(value)),
      error: (cause) =>
        this.guard(() => (observer.error ? observer.error(cause) : this.report(cause))),
      complete: () => this.guard(() => observer.complete?.()),
    });
  }

  private guard(listener: () => unknown): void {
    try {
      // An async listener fails later than it returns.
      (listener() as Promise<unknown> | undefined)?.then?.(undefined, this.report);
    } catch (error) {
      this.report(error);
    }
  }
}
