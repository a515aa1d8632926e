import type { Provider } from '@nestjs/common';
import { SubscriberExplorer } from './subscriber-explorer.js';

export const discoveryProviders: Provider[] = [SubscriberExplorer];
