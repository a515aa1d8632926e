import { suite } from './suite.js';

export default suite({ database: true, roots: ['<rootDir>/test/ecosystem'], testTimeout: 120_000 });
