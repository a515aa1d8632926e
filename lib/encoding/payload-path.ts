const MAX_STEPS = 20;
const MAX_KEY_LENGTH = 60;

/** A place in a payload as one would write it in code, such as `payload.items[2]["unit price"]`. */
export function describePath(keys: readonly PropertyKey[]): string {
  const steps = keys.slice(0, MAX_STEPS).map((key) => {
    if (typeof key === 'number') return `[${key}]`;
    const name = String(key);
    const shown = name.length > MAX_KEY_LENGTH ? `${name.slice(0, MAX_KEY_LENGTH)}…` : name;
    return /^[A-Za-z_$][\w$]*$/.test(shown) ? `.${shown}` : `[${JSON.stringify(shown)}]`;
  });
  return `payload${steps.join('')}${keys.length > MAX_STEPS ? '…' : ''}`;
}
