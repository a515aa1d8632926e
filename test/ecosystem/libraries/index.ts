import { createRequire } from 'node:module';
import type pg from 'pg';
import postgres from 'postgres';
import { connectDrizzle, connectDrizzleOverPostgresJs } from './drizzle.js';
import { connectKnex } from './knex.js';
import { connectKysely } from './kysely.js';
import type { Connect } from './library.js';
import { connectMikroOrm } from './mikro-orm.js';
import { connectPg } from './pg.js';
import { connectPostgresJs } from './postgres-js.js';
import { connectPrismaOrm } from './prisma-orm.js';
import { connectPrisma } from './prisma.js';
import { connectSequelize } from './sequelize.js';
import { connectEntityManager, connectQueryRunner } from './typeorm.js';

export type { Connect, Library, LibraryOptions } from './library.js';

/** Untyped on purpose: an old version stands in for the current one, whose types differ. */
const load = createRequire(import.meta.url);

/** Each supported library in its usual form. */
export const libraries = {
  pg: connectPg(),
  TypeORM: connectEntityManager(load('typeorm')),
  Prisma: connectPrisma(),
  'Prisma 8': connectPrismaOrm,
  Drizzle: connectDrizzle,
  Kysely: connectKysely(load('kysely')),
  Knex: connectKnex,
  MikroORM: connectMikroOrm,
  Sequelize: connectSequelize,
  'postgres.js': connectPostgresJs(postgres),
} satisfies Record<string, Connect>;

/** Other handles, drivers and versions, which reach other paths in the adapters. */
export const variants = {
  'pg in pipeline mode': connectPg(undefined, { pipeline: true } as pg.PoolConfig),
  'pg 8.11': connectPg(load('pg-old')),
  'TypeORM QueryRunner': connectQueryRunner(load('typeorm')),
  'TypeORM 0.3': connectEntityManager(load('typeorm-old')),
  'Prisma with an extension': connectPrisma({ extended: true }),
  'Drizzle over postgres.js': connectDrizzleOverPostgresJs(postgres),
  'Drizzle over postgres.js 3': connectDrizzleOverPostgresJs(load('postgres-old')),
  'Kysely 0.27': connectKysely(load('kysely-old')),
} satisfies Record<string, Connect>;
