import { BadRequestException, type PipeTransform } from '@nestjs/common';
import { z } from 'zod';

export class SchemaPipe<T> implements PipeTransform<unknown, T> {
  constructor(private readonly schema: z.ZodType<T>) {}

  transform(value: unknown): T {
    const { success, data, error } = this.schema.safeParse(value);
    if (!success) throw new BadRequestException(z.prettifyError(error));
    return data;
  }
}
