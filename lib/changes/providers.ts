import type { Provider } from '@nestjs/common';
import { ChangeExplorer } from '../discovery/change-explorer.js';
import { ChangeStream } from './change-stream.js';

export const changeProviders: Provider[] = [ChangeExplorer, ChangeStream];

export const changeExports = [ChangeStream];
