import { Controller, Get, Query } from '@nestjs/common';
import { type Listing, SearchIndex } from './search-index.js';

@Controller('search')
export class SearchController {
  constructor(private readonly index: SearchIndex) {}

  @Get()
  find(@Query('q') words = ''): Promise<Listing[]> {
    return this.index.find(words);
  }
}
