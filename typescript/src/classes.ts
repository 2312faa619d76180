/** Finds a class by the name in a receipt. */

import { Failed, InDoubt, LedgerError, NoEffect, NoRun, ResultUnavailable, UnstableValue } from "./errors.js";
import { isObject } from "./json.js";

export type Class = abstract new (...args: never[]) => object;

const registered = new Map<string, Class>();
/** For an error that was rebuilt without its own class: the names of that class and its bases. */
const standIns = new WeakMap<object, string[]>();

/** Lets a replay rebuild instances of these classes from their own enumerable fields. No constructor is called. */
export function registerClasses(...classes: Class[]): void {
  for (const kind of classes) registered.set(kind.name, kind);
}

registerClasses(LedgerError, Failed, ResultUnavailable, UnstableValue, NoRun, NoEffect, InDoubt);

export function registeredClass(name: string): Class | undefined {
  return registered.get(name);
}

/** The names of an object's class and its bases. */
export function classNames(value: object): string[] {
  const names = [...(standIns.get(value) ?? [])];
  for (
    let base = Object.getPrototypeOf(value);
    base && Object.getPrototypeOf(base);
    base = Object.getPrototypeOf(base)
  ) {
    const name = base.constructor?.name;
    if (typeof name === "string" && name && !names.includes(name)) names.push(name);
  }
  return names;
}

function errorClass(name: string): Class | undefined {
  const found = registered.get(name) ?? (/(Error|Exception)$/.test(name) ? Reflect.get(globalThis, name) : undefined);
  return found === Error || found?.prototype instanceof Error ? found : undefined;
}

/** A new error of the first of these classes or, if this program cannot find that, one that `instanceof` takes for it. */
export function errorOfClass(names: string[], message: string): Error {
  const known = names.map(errorClass).find(Boolean) ?? Error;
  if (known === DOMException) return new DOMException(message);
  const error: Error = Reflect.construct(Error, [message], known);
  if (known.name !== names[0]) {
    standIns.set(error, names);
    // JavaScript cannot look a class up by name, and a `catch` must take the branch that it took before the crash.
    if (!Object.hasOwn(Error, Symbol.hasInstance)) {
      Reflect.defineProperty(Error, Symbol.hasInstance, { value: hasInstance, configurable: true, writable: true });
    }
  }
  return error;
}

/** Every subclass of `Error` inherits this. It differs from the built-in only for a stand-in. */
function hasInstance(this: Class, value: unknown): boolean {
  if (Function.prototype[Symbol.hasInstance].call(this, value)) return true;
  const names = isObject(value) ? standIns.get(value) : undefined;
  if (!names?.includes(this.name)) return false;
  // Now that the class is at hand, the error gets its methods.
  if (this.prototype instanceof Object.getPrototypeOf(value).constructor) Object.setPrototypeOf(value, this.prototype);
  return true;
}
