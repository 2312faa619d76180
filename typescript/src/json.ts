/** JSON text that keeps integers of any size. */

export type Members = Record<string, unknown>;

const LONG_INTEGER = /[:,[]\s*-?\d{16,}\s*[,\]}]/;
const BIGINT = `$bigint${Math.random()}`;

/** An integer that a number cannot hold, as another language may have stored it, becomes a `bigint`. */
export function parse(text: string): unknown {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text);
  let marked = "";
  let copied = 0;
  let inString = false;
  for (const { 0: token, index } of text.matchAll(/\\.|"|-?\d[\d.eE+-]*/g)) {
    if (token === '"') inString = !inString;
    else if (!inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token))) {
      marked += `${text.slice(copied, index)}{"${BIGINT}":"${token}"}`;
      copied = index + token.length;
    }
  }
  return JSON.parse(marked + text.slice(copied), (_, value) => (value?.[BIGINT] ? BigInt(value[BIGINT]) : value));
}

/** The reverse of `parse`. */
export function stringify(value: unknown): string {
  const text = JSON.stringify(value, (_, item) => (typeof item === "bigint" ? `${BIGINT}:${item}` : item)) ?? "null";
  if (!text.includes(BIGINT)) return text;
  return text.replace(/"(\$bigint[\d.e-]+):(-?\d+)"/g, (whole, mark, digits) => (mark === BIGINT ? digits : whole));
}

/** An object's text, from plain members and from members that are JSON already. */
export function objectText(plain: Members, encoded: Record<string, string | undefined> = {}): string {
  let text = JSON.stringify(plain).slice(1, -1);
  for (const name in encoded) {
    if (encoded[name] !== undefined) text += `${text && ","}"${name}":${encoded[name]}`;
  }
  return `{${text}}`;
}

export function isObject(value: unknown): value is Members {
  return typeof value === "object" && value !== null;
}

/** Also true of one from another realm, as under Jest. */
export function isPlainObject(value: unknown): value is Members {
  if (!isObject(value)) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** For a message or a label, which must be valid Unicode and short. */
export function validText(text: string, maxChars: number): string {
  return text.slice(0, maxChars).toWellFormed();
}

/** Options as the protocol spells them. */
export function snakeCased(options: object): Members {
  const rename = (name: string) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return Object.fromEntries(Object.entries(options).map(([name, value]) => [rename(name), value]));
}
