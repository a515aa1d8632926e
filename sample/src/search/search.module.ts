import { Module } from '@nestjs/common';
import { ProductSearch } from './product-search.js';
import { SearchIndex } from './search-index.js';
import { SearchController } from './search.controller.js';

@Module({ controllers: [SearchController], providers: [ProductSearch, SearchIndex] })
export class SearchModule {}
