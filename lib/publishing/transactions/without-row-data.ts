interface ServerError {
  code?: unknown;
  detail?: unknown;
  where?: unknown;
  /** Where Prisma keeps the server's fields. */
  meta?: { driverAdapterError?: { cause?: ServerError } };
}

/**
 * PostgreSQL quotes the offending input in data errors and constraint violations, and callers log
 * what they catch. The error keeps its identity, since their retry loops go by class and code.
 */
export function withoutRowData(error: unknown): unknown {
  const thrown = error as ServerError | undefined;
  const fields = thrown?.meta?.driverAdapterError?.cause ?? thrown;
  if (typeof fields?.code === 'string' && /^2[23]/.test(fields.code)) {
    delete fields.detail;
    delete fields.where;
  }
  return error;
}
