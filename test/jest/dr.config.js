import { suite } from './suite.js';

export default suite({
  database: false,
  roots: ['<rootDir>/test-dr'],
  testPathIgnorePatterns: ['<rootDir>/test-dr/netns/'],
  testTimeout: 120_000,
});
