import type { Row } from '../row.js';
import { keyRows } from './keys.js';
import { throughputRows } from './throughput.js';

export const rows: Row[] = [...throughputRows, ...keyRows];
