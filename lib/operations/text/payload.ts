/** A payload as a value that reads well in JSON, where a Buffer would be a list of numbers. */
export function displayablePayload(payload: unknown): unknown {
  return Buffer.isBuffer(payload)
    ? { type: 'Buffer', base64: payload.toString('base64') }
    : payload;
}
