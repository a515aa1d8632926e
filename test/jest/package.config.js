import { suite } from './suite.js';

export default suite({
  database: true,
  roots: ['<rootDir>/test/package'],
  testTimeout: 300_000,
  maxWorkers: 1,
});
