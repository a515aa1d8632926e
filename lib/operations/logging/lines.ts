/** What each type of event writes; null for nothing. A new type does not compile until it is listed. */
export type Lines<Event extends { type: string }> = {
  readonly [Type in Event['type']]: ((event: Extract<Event, { type: Type }>) => void) | null;
};
