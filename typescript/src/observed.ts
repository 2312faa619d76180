/** The facts in an exception, as `call.finish` takes them. The core decides what they prove. */

import { classNames } from "./classes.js";
import { messageOf } from "./codec.js";
import { causesOf, InDoubt, LedgerError, NoEffect } from "./errors.js";
import { isObject, type Members } from "./json.js";

const MAX_TEXT_CHARS = 4000;

/** For each exception: when it was last recorded or replayed as a call's outcome. */
const recordedAt = new WeakMap<object, number>();
let clock = 0;

/** A moment, later than all before it. */
export function tick(): number {
  return ++clock;
}

/** So that a tool through which it passes does not take it for its own. */
export function markRecorded(error: unknown): void {
  if (isObject(error)) recordedAt.set(error, tick());
}

/** Keeps both ends: globs match from the start, and a command says last what went wrong. */
export function boundedText(text: string): string {
  const half = MAX_TEXT_CHARS / 2;
  return (text.length > MAX_TEXT_CHARS ? `${text.slice(0, half)}\n${text.slice(-half)}` : text).toWellFormed();
}

/** `started` is the `tick` at the call's start. */
export function observe(error: unknown, started: number): Members {
  const causes = causesOf(error).filter(isObject);
  const chain = linked(error);
  const classes = namesIn(causes);
  const contextClasses = namesIn(chain).filter((name) => !classes.includes(name));
  const contextText = chain
    .filter((other) => other !== error)
    .map(textOf)
    .join("\n");
  // A server's error counts wherever it is: a retry's later refusal does not undo it.
  const highest = Math.max(0, ...chain.map((other) => httpStatus(other) ?? 0));
  return {
    no_effect: error instanceof NoEffect && (recordedAt.get(error) ?? 0) < started,
    cancelled: chain.some((other) => typeof other.signal === "string"),
    unanswered: chain.some(leftUnanswered),
    exit_code: agreed(exitCode, causes, chain),
    http_status: highest >= 500 ? highest : agreed(httpStatus, causes, chain),
    classes,
    text: boundedText(textOf(error)),
    context_classes: contextClasses.length > 0 ? contextClasses : undefined,
    context_text: boundedText(contextText) || undefined,
  };
}

/** The error with its causes, and the errors that any of them gathers or has suppressed. */
function linked(error: unknown): Members[] {
  const found = new Set([error].filter(isObject));
  for (const each of found) {
    const members = Array.isArray(each.errors) ? each.errors : [];
    for (const other of [each.cause, each.error, each.suppressed, ...members]) {
      if (isObject(other) && found.size < 100) found.add(other);
    }
  }
  return [...found];
}

/** In JavaScript, `name` and a system error's `code` often stand where other languages have a class. */
function namesIn(errors: Members[]): string[] {
  const names = errors.flatMap((error) => [...classNames(error), error.name, error.code]);
  return [
    ...new Set(names.filter((name) => typeof name === "string").map((name) => name.slice(0, 200).toWellFormed())),
  ];
}

function leftUnanswered(error: unknown): boolean {
  // A call inside this one was stopped, so this one is half done.
  if (error instanceof LedgerError) return ["held", "unavailable", "run_not_live"].includes(error.code);
  return error instanceof InDoubt;
}

/** The code of the error itself or of a cause, unless the chain has another too. */
function agreed(read: (error: Members) => number | undefined, causes: Members[], chain: Members[]): number | undefined {
  const codes = new Set(chain.map(read).filter((code) => code !== undefined));
  return codes.size === 1 ? causes.map(read).find((code) => code !== undefined) : undefined;
}

/** Node's `child_process` puts an exit code in `status` or `code`. */
function isOfProcess(error: Members): boolean {
  return "pid" in error || "cmd" in error;
}

function integerIn(values: unknown[], lowest: number, highest: number): number | undefined {
  return values.find(
    (value): value is number => Number.isInteger(value) && Number(value) >= lowest && Number(value) <= highest,
  );
}

function exitCode(error: Members): number | undefined {
  return integerIn(isOfProcess(error) ? [error.exitCode, error.status, error.code] : [error.exitCode], 1, 2 ** 31);
}

/** Wherever the usual clients keep one. */
function httpStatus(error: Members): number | undefined {
  if (isOfProcess(error)) return undefined;
  const places = [error, error.response, error.$metadata].filter(isObject);
  return integerIn(
    places.flatMap((place) => [place.status, place.statusCode, place.httpStatusCode]),
    100,
    599,
  );
}

/** The message, and then a subprocess's stderr. */
function textOf(error: unknown): string {
  const message = messageOf(error);
  const stderr = isObject(error) && error.stderr ? messageOf(error.stderr) : "";
  return message.includes(stderr) ? message : `${message}\n${stderr}`;
}
