export type { TransactionAdapter, TransactionQuery } from './transaction-adapter.js';
