const BRANDS = Symbol.for('nestjs-pg-outbox:error-brands');

/**
 * Base of every error that this library throws or understands.
 *
 * The ESM and CommonJS builds can meet in one process with distinct classes, so `instanceof`
 * compares a brand instead of a prototype.
 */
export class OutboxError extends Error {
  static readonly brand: string = 'OutboxError';

  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = new.target.brand;
    const brands: string[] = [];
    for (let type = new.target; type.brand; type = Object.getPrototypeOf(type)) {
      brands.push(type.brand);
    }
    Object.defineProperty(this, BRANDS, { value: brands });
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    // An app's own subclass has no brand of its own, and keeps the ordinary meaning.
    if (!Object.hasOwn(this, 'brand'))
      return Function.prototype[Symbol.hasInstance].call(this, value);
    return (value as { [BRANDS]?: string[] } | undefined)?.[BRANDS]?.includes(this.brand) ?? false;
  }
}

/** An option is wrong or unknown. */
export class InvalidOptionsError extends OutboxError {
  static override readonly brand: string = 'InvalidOptionsError';
}

/** A message cannot be stored as given. Nothing was sent, so the transaction is still usable. */
export class InvalidMessageError extends OutboxError {
  static override readonly brand: string = 'InvalidMessageError';
}

/** The call needs an open transaction and was given none. */
export class TransactionRequiredError extends OutboxError {
  static override readonly brand: string = 'TransactionRequiredError';
}

/** This worker no longer holds the message, which is or will be delivered again. */
export class LeaseLostError extends OutboxError {
  static override readonly brand: string = 'LeaseLostError';
}

/** The database schema is missing, too old, or differs from what the migrations made. */
export class SchemaError extends OutboxError {
  static override readonly brand: string = 'SchemaError';
}
