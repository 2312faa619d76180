/** A finished call's recorded outcome, and how it is stored and given back. */

import { decode, encode, messageOf, RAISED, rebuildError } from "./codec.js";
import { Failed, NotSerializable, ResultUnavailable } from "./errors.js";
import { isObject, type Members, stringify } from "./json.js";
import { markRecorded } from "./observed.js";
import { MAX_VALUE_CHARS } from "./transport.js";

/** The members of a begin's `replay` answer. */
export interface Replay {
  idempotency_key: string;
  status: string;
  notice?: string;
  differs?: string[];
  unproven?: boolean;
  result?: unknown;
  error?: unknown;
}

/** The member of `call.finish` for a returned value. */
export function resultMember(value: unknown): string {
  try {
    const json = encode(value);
    if (json.length > MAX_VALUE_CHARS) throw new NotSerializable(`it takes ${json.length} characters`);
    return `"result":${json}`;
  } catch (cause) {
    return `"error":${JSON.stringify({ message: `the result was not stored: ${messageOf(cause)}` })}`;
  }
}

/**
 * What was stored beside a failure: `fallback`, what the code around the tool returned after it caught the error;
 * `shown`, the result that a model got for it; `retried`, which try it ended if that code then tried again.
 */
export function failureDetails(replay: Replay): Members {
  return replay.status === "failed" && isObject(replay.error) ? replay.error : {};
}

export function failureMessage({ error }: Replay): string {
  return typeof error === "string" || (isObject(error) && "message" in error) ? messageOf(error) : stringify(error);
}

/** Returns what the tool returned, or throws what it threw. */
export function outcomeOf(replay: Replay): unknown {
  const { status, result, error, notice } = replay;
  if (status === "skipped") return undefined;
  if (status === "failed") {
    const details = failureDetails(replay);
    if ("fallback" in details) return decode(details.fallback);
    const [thrown] = rebuildError(error) ?? [new Failed("failed", failureMessage(replay), notice)];
    markRecorded(thrown);
    throw thrown;
  }
  const raised = isObject(result) && rebuildError(result[RAISED]);
  if (raised) throw raised[0];
  try {
    if (error != null && result == null) throw new NotSerializable(messageOf(error));
    return decode(result);
  } catch (cause) {
    const call = replay.idempotency_key.slice(0, 12);
    const message = `call ${call} succeeded, but its result cannot be given back: ${messageOf(cause)}`;
    throw new ResultUnavailable("result_unavailable", message, notice);
  }
}
