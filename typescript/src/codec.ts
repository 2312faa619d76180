/**
 * Values as JSON, and back, in the Python package's encoding: JSON's own types stay, and others are tagged with `$py`.
 * Where Python has a like type, `$js` says which of ours it was. Where it has none, `$class` makes it read `value`.
 */

import { classNames, errorOfClass, registeredClass } from "./classes.js";
import { NotSerializable, printNotice, UnstableValue } from "./errors.js";
import { isObject, isPlainObject, type Members, stringify, validText } from "./json.js";

const TAG = "$py";
/** In a result: the control-flow exception with which a tool ended. */
export const RAISED = "$raised";

/** `identity` is for arguments: equal values get equal JSON. `sorted` also orders members, for the items of a set. */
type Mode = "value" | "identity" | "sorted";

const MAX_MESSAGE_CHARS = 1_000_000;
const MAX_CAUSES = 8;
const warnedOf = new Set<string>();
const quote = JSON.stringify;

export function encode(value: unknown, mode: "value" | "identity" = "value"): string {
  try {
    return toJson(value, mode);
  } catch (cause) {
    if (cause instanceof NotSerializable) throw cause;
    throw new NotSerializable(
      cause instanceof RangeError ? "it contains itself, or is too large" : `it threw ${cause}`,
    );
  }
}

/** Its JSON, if it has one. */
export function tryEncode(value: unknown): string | undefined {
  try {
    return encode(value);
  } catch {
    return undefined;
  }
}

/** Like `encode`, with an error for the user that names the value as `what`. */
export function encodeOrThrow(what: string, value: unknown, mode: "value" | "identity" = "value"): string {
  try {
    return encode(value, mode);
  } catch (cause) {
    const more = mode === "identity" ? ", give its class a `ledgerKey` method, or list it in `ignoreFields`" : "";
    const message = `${what} cannot be recorded: ${(cause as Error).message}`;
    throw new UnstableValue("invalid_params", message, `use plain data or \`registerClasses\`${more}`);
  }
}

function tagged(tag: string, json: string, ours?: string): string {
  return `{"${TAG}":"${tag}","value":${json}${ours ? `,"$js":"${ours}"` : ""}}`;
}

function foreign(kind: string, json: string): string {
  return `{"${TAG}":"js","$class":"${kind}","value":${json}}`;
}

function toJson(value: unknown, mode: Mode): string {
  switch (typeof value) {
    case "string":
    case "boolean":
      return quote(value);
    case "number":
      return numberJson(value, mode);
    case "bigint":
      // As an argument it is a plain number, which a rule can compare.
      return mode === "value"
        ? tagged("int", `"${value < 0n ? `-0x${(-value).toString(16)}` : `0x${value.toString(16)}`}"`)
        : `${value}`;
    case "undefined":
      return mode === "value" ? foreign("undefined", "null") : "null";
    case "object":
      if (value === null) return "null";
      if (Array.isArray(value)) return `[${Array.from(value, (item) => toJson(item, mode))}]`;
      return isPlainObject(value) && !(Symbol.asyncIterator in value)
        ? plainJson(value, mode)
        : instanceJson(value, mode);
    default:
      throw new NotSerializable(`a ${typeof value} has no stable form`);
  }
}

function numberJson(value: number, mode: Mode): string {
  if (!Number.isFinite(value)) return tagged("float", Number.isNaN(value) ? '"nan"' : value > 0 ? '"inf"' : '"-inf"');
  if (Object.is(value, -0) && mode === "value") return "-0.0";
  // Written out, it would be read as a bigint.
  return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : `${value}`;
}

function membersJson(value: object, mode: Mode): string {
  const names = Object.keys(value);
  let text = "";
  for (const name of mode === "sorted" ? names.sort() : names) {
    const item = (value as Members)[name];
    if (item !== undefined || mode === "value") text += `${text && ","}${quote(name)}:${toJson(item, mode)}`;
  }
  return text;
}

function plainJson(value: Members, mode: Mode): string {
  if (TAG in value || (RAISED in value && mode === "value")) return entriesJson(Object.entries(value), mode);
  return `{${membersJson(value, mode)}}`;
}

function itemsJson(items: unknown[], mode: Mode): string {
  return mode === "value" ? toJson(items, mode) : `[${items.map((item) => toJson(item, "sorted")).sort()}]`;
}

function entriesJson(entries: [unknown, unknown][], mode: Mode, ours?: string): string {
  // A name stays a member's name, by which a secret is known.
  const isName = (key: unknown): key is string => typeof key === "string" && key !== TAG && key !== RAISED;
  const items = entries.map(([key, item]) => (isName(key) ? { [key]: item } : [key, item]));
  return tagged("dict", itemsJson(items, mode), ours);
}

function bytesJson(bytes: Uint8Array): string {
  try {
    // As text where they are that, so that a search finds it and its secrets are masked.
    return `{"text":${quote(new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes))}}`;
  } catch {
    let binary = "";
    for (let at = 0; at < bytes.length; at += 8192) binary += String.fromCharCode(...bytes.subarray(at, at + 8192));
    return `"${btoa(binary)}"`;
  }
}

/** `Date`, `Map` and so on, also for one from another realm. */
function builtInKind(value: object): string {
  return Object.prototype.toString.call(value).slice(8, -1);
}

export function isError(value: unknown): value is Error {
  return value instanceof Error || (isObject(value) && builtInKind(value) === "Error");
}

function instanceJson(value: object, mode: Mode): string {
  const exact = mode === "value";
  const kind = builtInKind(value);
  if (!exact && "ledgerKey" in value && typeof value.ledgerKey === "function") return toJson(value.ledgerKey(), mode);
  if (kind === "Date") {
    const date = value as Date;
    const year = date.getUTCFullYear();
    if (!(year >= 1 && year <= 9999)) return foreign("Date", toJson(date.getTime(), mode));
    return tagged(
      "datetime",
      `"${date.toISOString().replace(/\.000Z|(\.\d+)Z/, (_, part) => (part ? `${part}000` : ""))}+00:00"`,
    );
  }
  if (kind === "Set") return tagged("set", itemsJson([...(value as Set<unknown>)], mode));
  if (kind === "Map") {
    const entries = [...(value as Map<unknown, unknown>)];
    if (!exact && entries.every(([key]) => typeof key === "string"))
      return plainJson(Object.fromEntries(entries), mode);
    return entriesJson(entries, mode, exact ? "Map" : undefined);
  }
  if (kind === "ArrayBuffer")
    return tagged("bytes", bytesJson(new Uint8Array(value as ArrayBuffer)), exact ? kind : "");
  if (ArrayBuffer.isView(value)) {
    const ours = value.constructor.name === "Buffer" ? "Buffer" : kind;
    const bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
    return tagged("bytes", bytesJson(bytes), exact && ours !== "Uint8Array" ? ours : undefined);
  }
  if (kind === "URL" || kind === "URLSearchParams" || kind === "RegExp") return foreign(kind, quote(`${value}`));
  if (isError(value)) return foreign("Error", `{${describeError(value)}}`);
  return recordJson(value, kind, mode);
}

function recordJson(value: object, kind: string, mode: Mode): string {
  const name = classNames(value)[0] ?? kind;
  if (!registeredClass(name)) {
    // Its fields may be private, and two that differ would then be taken for one.
    if (mode !== "value" && "toJSON" in value && typeof value.toJSON === "function")
      return toJson(value.toJSON(), mode);
    const isOpaque = kind !== "Object" || Symbol.asyncIterator in value;
    if (mode !== "value" || isOpaque) throw new NotSerializable(`a ${name} has no stable form`);
    if (!warnedOf.has(name)) printNotice(`a replay can give back a ${name} only after registerClasses(${name})`);
    warnedOf.add(name);
  }
  const members = membersJson(value, mode);
  return `{"${TAG}":"record","$class":${quote(name)}${members && ","}${members}}`;
}

export function messageOf(error: unknown): string {
  try {
    return isObject(error) && typeof error.message === "string" ? error.message : String(error);
  } catch {
    return "";
  }
}

/** Whether it is data throughout. An SDK's error may also hold its client, its request and its credentials. */
function isData(value: unknown, depth = 0): boolean {
  if (!isObject(value)) return true;
  if (Array.isArray(value) || isPlainObject(value)) {
    return depth < 16 && Object.values(value).every((item) => isData(item, depth + 1));
  }
  return builtInKind(value) !== "Object" || registeredClass(classNames(value)[0] ?? "") !== undefined;
}

/** For a value that a model is shown as JSON: the value itself if it is data, or else what the model sees of it. */
export function asData(value: unknown): unknown {
  if (isData(value) && tryEncode(value) !== undefined) return value;
  try {
    return JSON.parse(stringify(value));
  } catch {
    return value;
  }
}

/** The JSON members that store whatever was thrown. */
export function describeError(error: unknown, depth = 0): string {
  const message = `"message":${quote(validText(messageOf(error), MAX_MESSAGE_CHARS))}`;
  if (!isError(error)) return `${message},"thrown":${tryEncode(error) ?? quote(messageOf(error))}`;
  const kept = Object.entries(error).filter(([name, item]) => name !== "cause" && !isError(item) && isData(item));
  const attributes = Object.fromEntries(kept.filter(([, item]) => tryEncode(item) !== undefined));
  const names = classNames(error);
  const inner = (other: unknown) => `{${describeError(other, depth + 1)}}`;
  let text = `${message},"type":${quote(names[0] ?? "Error")},"name":${quote(String(error.name))}`;
  text += `,"js_classes":${quote(names)},"attributes":${encode(attributes)}`;
  if (depth < MAX_CAUSES && error.cause !== undefined) text += `,"cause":${inner(error.cause)}`;
  if (depth < MAX_CAUSES && error instanceof AggregateError) text += `,"exceptions":[${error.errors.map(inner)}]`;
  return text;
}

/** What was thrown, in a list of one. Nothing, if no exception was recorded. */
export function rebuildError(form: unknown): [unknown] | undefined {
  if (!isObject(form)) return undefined;
  if ("thrown" in form) return [decodeLeniently(form.thrown)];
  const stored = form.js_classes ?? form.classes;
  if (!Array.isArray(stored) || typeof form.message !== "string") return undefined;
  // Python's are `module:Outer.Name`.
  const names = stored.map((name) => String(name).replace(/.*[:.]/, ""));
  const error = errorOfClass(names, form.message);
  const define = (name: string, value: unknown, enumerable = false) =>
    Object.defineProperty(error, name, { value, enumerable, writable: true, configurable: true });
  define("name", form.name ?? form.type);
  for (const [name, item] of Object.entries(decodeLeniently(form.attributes ?? {}) as Members))
    define(name, item, true);
  if (form.cause) define("cause", rebuildError(form.cause)?.[0]);
  if (Array.isArray(form.exceptions))
    define(
      "errors",
      form.exceptions.map((member) => rebuildError(member)?.[0]),
    );
  return [error];
}

export function decode(data: unknown): unknown {
  try {
    return fromJson(data, false);
  } catch (cause) {
    throw cause instanceof NotSerializable ? cause : new NotSerializable(`rebuilding it threw ${cause}`);
  }
}

/** An instance whose class is not registered becomes a plain object. */
export function decodeLeniently(data: unknown): unknown {
  return fromJson(data, true);
}

function decodeMembers(data: Members, lenient: boolean): Members {
  return Object.fromEntries(Object.entries(data).map(([name, item]) => [name, fromJson(item, lenient)]));
}

function fromJson(data: unknown, lenient: boolean): unknown {
  if (!isObject(data)) return data;
  if (Array.isArray(data)) return data.map((item) => fromJson(item, lenient));
  if (!(TAG in data)) return decodeMembers(data, lenient);
  const { [TAG]: tag, $class: kind, ...members } = data;
  if (tag === "js") return fromForeign(String(kind), data.value);
  if (tag === "record" || tag === "model" || tag === "response") {
    const { $set: _set, $private: _private, ...fields } = members;
    return fromRecord(String(kind), decodeMembers(fields, lenient), lenient);
  }
  const value = fromJson(data.value ?? data.secret, lenient);
  switch (tag) {
    case "int":
      return String(value).startsWith("-") ? -BigInt(String(value).slice(1)) : BigInt(String(value));
    case "float":
      return Number(String(value).replace("inf", "Infinity"));
    case "datetime":
      return new Date(String(Array.isArray(value) ? value[0] : value));
    case "set":
    case "frozenset":
      return new Set(value as unknown[]);
    case "dict": {
      const entries = (value as object[]).flatMap((item) => (Array.isArray(item) ? [item] : Object.entries(item)));
      const isMap = data.$js === "Map" || entries.some(([key]) => typeof key !== "string");
      return isMap ? new Map(entries as [unknown, unknown][]) : Object.fromEntries(entries);
    }
    case "bytes":
    case "bytearray":
      return fromBytes(value, data.$js);
    case "deque":
      return (value as unknown[])[0];
    case "defaultdict":
      return (value as unknown[])[1];
    default:
      // Python's other types come in their simpler form: a tuple as an array, a decimal or a UUID as a string.
      return value;
  }
}

function fromForeign(kind: string, value: unknown): unknown {
  const text = String(value);
  switch (kind) {
    case "undefined":
      return undefined;
    case "Date":
      return new Date(decode(value) as number);
    case "URL":
      return new URL(text);
    case "URLSearchParams":
      return new URLSearchParams(text);
    case "RegExp":
      return new RegExp(text.slice(1, text.lastIndexOf("/")), text.slice(text.lastIndexOf("/") + 1));
    case "Error":
      return rebuildError(value)?.[0];
    default:
      throw new NotSerializable(`this release cannot read a ${kind}`);
  }
}

function fromRecord(name: string, fields: Members, lenient: boolean): unknown {
  const kind = registeredClass(name);
  if (kind) return Object.setPrototypeOf(fields, kind.prototype);
  // A Python class has its module in its name.
  if (lenient || name.includes(":")) return fields;
  throw new NotSerializable(`it holds a ${name}; call registerClasses(${name}) first`);
}

function fromBytes(form: unknown, kind: unknown): unknown {
  const bytes = isObject(form)
    ? new TextEncoder().encode(String(form.text))
    : Uint8Array.from(atob(String(form)), (letter) => letter.charCodeAt(0));
  if (kind === undefined) return bytes;
  const { buffer } = bytes.slice();
  if (kind === "ArrayBuffer") return buffer;
  if (kind === "Buffer") return Buffer.from(buffer);
  if (!/^(\w+\d(Clamped)?Array|DataView)$/.test(String(kind))) throw new NotSerializable(`${kind} is no view of bytes`);
  return new (Reflect.get(globalThis, String(kind)))(buffer);
}
