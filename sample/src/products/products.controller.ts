import { Body, Controller, Delete, Get, HttpCode, Param, Put } from '@nestjs/common';
import { Pool } from 'pg';
import { z } from 'zod';
import { SchemaPipe } from '../schema.pipe.js';

const detailsSchema = z.object({
  name: z.string().min(1).max(200),
  stock: z.int32().nonnegative().default(100),
});

type Details = z.infer<typeof detailsSchema>;
export type Product = Details & { sku: string };

/** It only writes its table, and knows nothing of the search that follows it. */
@Controller('products')
export class ProductsController {
  constructor(private readonly pool: Pool) {}

  @Get()
  async list(): Promise<Product[]> {
    return (await this.pool.query<Product>('select * from sample_shop.products order by sku')).rows;
  }

  @Put(':sku')
  async put(
    @Param('sku') sku: string,
    @Body(new SchemaPipe(detailsSchema)) details: Details,
  ): Promise<Product> {
    await this.pool.query(
      `insert into sample_shop.products values ($1, $2, $3)
       on conflict (sku) do update set name = excluded.name, stock = excluded.stock`,
      [sku, details.name, details.stock],
    );
    return { sku, ...details };
  }

  @Delete(':sku')
  @HttpCode(204)
  async remove(@Param('sku') sku: string): Promise<void> {
    await this.pool.query('delete from sample_shop.products where sku = $1', [sku]);
  }
}
