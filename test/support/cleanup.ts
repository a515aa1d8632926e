const cleanups: (() => unknown)[] = [];

/** Runs `cleanup` after the current test, last registered first. */
export function onCleanup(cleanup: () => unknown): void {
  cleanups.push(cleanup);
}

export function pendingCleanups(): number {
  return cleanups.length;
}

/** Runs all but the first `keep` cleanups, even if some fail. Scripts outside jest call it themselves. */
export async function cleanUp(keep = 0): Promise<void> {
  const errors: unknown[] = [];
  while (cleanups.length > keep) {
    try {
      await cleanups.pop()?.();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw errors[0];
}
