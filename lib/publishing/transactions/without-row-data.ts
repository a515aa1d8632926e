interface ServerError {
  code?: unknown;
  detail?: unknown;
  where?: unknown;
  /** Prisma 8 copies the server's fields, with the code here, and keeps the original as `cause`. */
  sqlState?: unknown;
  cause?: ServerError;
  /** Where Prisma 7 keeps the server's fields. */
  meta?: { driverAdapterError?: { cause?: ServerError } };
}

/**
 * PostgreSQL quotes the offending input in data errors and constraint violations, and callers log
 * what they catch. The error keeps its identity, since their retry loops go by class and code.
 */
export function withoutRowData(error: unknown): unknown {
  const thrown = error as ServerError | undefined;
  for (const fields of [thrown, thrown?.cause, thrown?.meta?.driverAdapterError?.cause]) {
    const code = fields?.sqlState ?? fields?.code;
    if (!fields || typeof code !== 'string' || !/^2[23]/.test(code)) continue;
    delete fields.detail;
    delete fields.where;
  }
  return error;
}
