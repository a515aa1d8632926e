import fc from 'fast-check';

/** Any UTF-16 units, with the troublesome ones made common. */
export const anyString = fc.string({
  unit: fc.oneof(
    fc.integer({ min: 0, max: 0xffff }).map((unit) => String.fromCharCode(unit)),
    fc.constantFrom('\0', '\n', '"', '\\', 'b', '\ud83d', '\ude00', '__proto__'),
  ),
  maxLength: 6,
});
