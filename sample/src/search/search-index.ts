import { Injectable } from '@nestjs/common';
import { Pool } from 'pg';

export interface Listing {
  sku: string;
  name: string;
}

/** A table of words, where a real app might have a search engine. */
@Injectable()
export class SearchIndex {
  constructor(private readonly pool: Pool) {}

  async find(words: string): Promise<Listing[]> {
    const { rows } = await this.pool.query<Listing>(
      `select sku, name from sample_shop.product_search
       where words @@ websearch_to_tsquery('english', $1) order by sku`,
      [words],
    );
    return rows;
  }

  async put(listings: Listing[]): Promise<void> {
    await this.pool.query(
      `insert into sample_shop.product_search (sku, name)
       select * from json_to_recordset($1) as listing (sku text, name text)
       on conflict (sku) do update set name = excluded.name`,
      [JSON.stringify(listings)],
    );
  }

  async remove(sku: string): Promise<void> {
    await this.pool.query('delete from sample_shop.product_search where sku = $1', [sku]);
  }

  async clear(): Promise<void> {
    await this.pool.query('delete from sample_shop.product_search');
  }
}
