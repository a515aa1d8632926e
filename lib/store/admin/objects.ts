import { join, type Sql } from '../../postgres/sql.js';
import { mendFunctions } from './mend-functions.js';
import { views } from './views.js';

export function adminObjects(schema: Sql): Sql {
  return join([views(schema), mendFunctions(schema)], '\n');
}
