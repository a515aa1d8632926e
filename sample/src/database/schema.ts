// The names keep clear of whatever else the database in DATABASE_URL holds.
export const OUTBOX_SCHEMA = 'sample_shop_outbox';
export const CHANGE_STREAM = 'sample_shop';

export const CREATE_TABLES = `
  create schema if not exists sample_shop;
  create table if not exists sample_shop.products (
    sku text primary key,
    name text not null,
    stock integer not null check (stock >= 0)
  );
  create table if not exists sample_shop.orders (
    id uuid primary key,
    sku text not null,
    quantity integer not null,
    email text not null
  );
  create table if not exists sample_shop.shipments (
    order_id uuid not null,
    shipped_at timestamptz not null default now()
  );
  create table if not exists sample_shop.product_search (
    sku text primary key,
    name text not null,
    words tsvector generated always as (to_tsvector('english', name)) stored
  );
  insert into sample_shop.products
  values ('kettle', 'Copper kettle', 100), ('mug', 'Stoneware tea mug', 100), ('sencha', 'Green tea', 100)
  on conflict do nothing`;

export const DROP_TABLES = `
  drop publication if exists ${CHANGE_STREAM};
  drop schema if exists sample_shop, ${OUTBOX_SCHEMA} cascade`;
