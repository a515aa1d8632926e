/** The SQLSTATE, if the error was sent by a server or pooler. */
export function sqlState(error: unknown): string | undefined {
  const { severity, code } = (error ?? {}) as { severity?: string; code?: string };
  return severity === undefined ? undefined : code;
}

/** Whether the error tells of a server that is away, rather than of one that answered "no". */
export function isOutage(error: unknown): boolean {
  // Class 57P is shutdown and start-up. Poolers report a missing server in class 08.
  return /^(57P|08|$)/.test(sqlState(error) ?? '');
}

/** Whether the credentials or the database name are wrong, which waiting does not mend. */
export function isLoginRefusal(error: unknown): boolean {
  return /^(28|3D)/.test(sqlState(error) ?? '');
}

export const READ_ONLY_TRANSACTION = '25006';
