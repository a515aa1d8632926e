import { identifier, join, type Sql } from '../../postgres/sql.js';
import { adminObjects } from '../admin/objects.js';
import { changeTables } from '../changes/tables.js';
import { inboxTable } from '../inbox.js';
import { candidateFunctions } from '../schema/candidate-functions.js';
import { claimFunctions } from '../schema/claim-functions.js';
import { exchangeFunctions } from '../schema/exchange-functions.js';
import { keyFunctions } from '../schema/key-functions.js';
import { publishFunctions } from '../schema/publish-functions.js';
import { readFunctions } from '../schema/read-functions.js';
import { settleFunctions } from '../schema/settle-functions.js';
import { subscriptionFunctions } from '../schema/subscription-functions.js';
import { tables } from '../schema/tables.js';
import { wakeFunctions } from '../schema/wake-functions.js';

const parts: readonly ((schema: Sql, schemaName: string) => Sql)[] = [
  tables,
  wakeFunctions,
  publishFunctions,
  subscriptionFunctions,
  keyFunctions,
  settleFunctions,
  candidateFunctions,
  claimFunctions,
  readFunctions,
  exchangeFunctions,
  inboxTable,
  changeTables,
  adminObjects,
];

export function firstMigration(schemaName: string): Sql {
  return join(
    parts.map((part) => part(identifier(schemaName), schemaName)),
    ';\n',
  );
}
