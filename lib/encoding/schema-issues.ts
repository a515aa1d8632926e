import type { StandardSchemaV1 } from '@standard-schema/spec';
import { describePath } from './payload-path.js';

const MAX_ISSUES = 10;

/** Where schema libraries start to quote the value: "… but received 5", "… (was 5)", "…, actual 5". */
const QUOTATION = /[\s:,]*(?:(?:\bbut )?\breceived\b|\(was\b|, actual\b).*/is;

/** A schema's issues on one line, without the payload's values, since errors end up in logs. */
export function describeIssues(
  issues: readonly StandardSchemaV1.Issue[],
  payload: unknown,
): string {
  const described = issues.slice(0, MAX_ISSUES).map((issue) => {
    const keys = Array.from(issue.path ?? [], (step) =>
      typeof step === 'object' ? step.key : step,
    );
    const value = keys.reduce<unknown>(
      (parent, key) => (parent as Record<PropertyKey, unknown> | undefined)?.[key],
      payload,
    );
    return `${describePath(keys)}: ${withoutValue(issue.message, value)}`;
  });
  const more = issues.length > MAX_ISSUES ? `; and ${issues.length - MAX_ISSUES} more` : '';
  return described.join('; ') + more;
}

function withoutValue(message: string, value: unknown): string {
  const rest = message.replace(QUOTATION, '');
  const text = typeof value === 'string' || typeof value === 'number' ? String(value) : '';
  // A value of a character or two is found in most sentences by chance.
  return text.length > 2 ? rest.replaceAll(text, '…') : rest;
}
