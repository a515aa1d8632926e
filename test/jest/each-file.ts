import 'reflect-metadata';
import { jest } from '@jest/globals';
import { cleanUp, pendingCleanups } from '../support/cleanup.js';

// Under ESM, jest makes every global ambient but this one.
Object.assign(globalThis, { jest });

// What a `beforeAll` made outlives the tests, and goes at the end of the file.
let madeBeforeTest = 0;
beforeEach(() => {
  madeBeforeTest = pendingCleanups();
});
afterEach(() => cleanUp(madeBeforeTest));
afterAll(() => cleanUp());
