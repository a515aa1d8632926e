import { type DynamicModule, Module, type OnApplicationShutdown } from '@nestjs/common';
import { createFailoverPool } from 'nestjs-pg-outbox';
import { Pool } from 'pg';
import { CREATE_TABLES } from './schema.js';

/** The shop's own pool, where a real app would have its ORM. */
@Module({})
export class DatabaseModule implements OnApplicationShutdown {
  constructor(private readonly pool: Pool) {}

  static register(connectionString: string): DynamicModule {
    const useFactory = async (): Promise<Pool> => {
      const pool = createFailoverPool(connectionString);
      await pool.query(CREATE_TABLES);
      return pool;
    };
    return {
      module: DatabaseModule,
      global: true,
      providers: [{ provide: Pool, useFactory }],
      exports: [Pool],
    };
  }

  onApplicationShutdown(): Promise<void> {
    return this.pool.end();
  }
}
