/** What the adapters share: a call that a model asked for, and what the model is told of it. */

import { decodeLeniently, messageOf } from "./codec.js";
import { requireRun } from "./current.js";
import { Failed, type Held, heldIn, LedgerError, ResultUnavailable } from "./errors.js";
import type { Cost } from "./exchange.js";
import { CallRequest, Execution } from "./execution.js";
import { isPlainObject, type Members, stringify } from "./json.js";
import type { ToolDefinition } from "./ledger.js";
import { failureDetails, failureMessage, outcomeOf, type Replay } from "./receipt.js";
import { Rule, ruleFor } from "./rules.js";
import type { RunState } from "./run-state.js";
import { scopes } from "./scope.js";

/** `pause` stops the agent with `Held`. `tell` gives the model the hold as a result, and the ledger's tools. */
export type OnHold = "pause" | "tell";

export interface AdapterOptions {
  onHold?: OnHold;
  cost?: Cost;
}

export function checkedOnHold(onHold: OnHold = "pause"): OnHold {
  if (onHold !== "pause" && onHold !== "tell") throw new TypeError(`onHold must be "pause" or "tell", not ${onHold}`);
  return onHold;
}

export interface ModelCall<R> {
  tool: string;
  /** In place of the rule that is declared for the tool's name. */
  rule?: Rule;
  args: unknown;
  callId: string | undefined;
  /** The name of the reply that asked for it, where the framework has kept that. */
  reply?: string | undefined;
  onHold: OnHold;
  signal?: AbortSignal | undefined;
  /** Runs the tool through its framework. */
  execute(execution: Execution): Promise<R>;
  /** The value to store for a result. */
  stored(result: R): unknown;
  /** The error that a result reports, if it is one. */
  failureIn(result: R, execution: Execution): string | undefined;
  /** The result for a stored value. Without a notice, it is as the tool gave it. */
  replayed(value: unknown, notice: string | undefined): R;
  /** The result, exactly as it was, for a stored failure. Else the next request would be a new one. */
  replayedFailure(shown: unknown): R;
  notRun(text: string): R;
}

export function textOf(value: unknown): string {
  return typeof value === "string" ? value : stringify(value);
}

export function withNotice(notice: string, value: unknown): string {
  return value == null ? notice : `${notice}\nIts result:\n${textOf(value)}`;
}

/** The escape keeps slashes and colons out of the call's part. */
export function originOf(reply: string, callId: string): string {
  return `${reply}/${callId.slice(-100).replace(/[^\w-]/g, (letter) => `%${letter.charCodeAt(0).toString(16)}`)}`;
}

/** Takes the ids of the calls that an agent's next reply asks for. If its framework stops before them, it has paused. */
export function expectCalls(run: RunState, agent: unknown): Set<string> {
  const callIds = new Set<string>();
  run.awaited.set(scopes.getStore()?.call ?? agent, callIds);
  return callIds;
}

/** Tells the ledger whose results the framework has kept from earlier runs, so that they count as seen. */
export async function recall(run: RunState, origins: string[]): Promise<void> {
  const unknown = origins.filter((origin) => !run.knownOrigins.has(origin));
  if (unknown.length === 0) return;
  await run.send("call.recall", { origins: unknown });
  for (const origin of unknown) run.knownOrigins.add(origin);
}

/** What the model gets for the call. A hold that pauses is thrown, once the reply's other calls have ended. */
export async function performModelCall<R>(call: ModelCall<R>): Promise<R> {
  const run = requireRun(`${call.tool} was called`);
  const callId = call.callId || crypto.randomUUID();
  for (const ids of run.awaited.values()) ids.delete(callId);
  const taken = run.takeReply(callId);
  // Under a name that never comes again, the calls of a reply that was not recorded are matched by their arguments.
  const reply = call.reply ?? taken?.key;
  const work = run.track(answer(run, call, originOf(reply ?? crypto.randomUUID(), callId)));
  run.modelCalls.set(work, reply ?? "");
  let held: Held | undefined;
  try {
    return await work;
  } catch (error) {
    if (error instanceof LedgerError && error.code === "key_conflict") return call.notRun(error.message);
    held = heldIn(error);
    if (!held) throw error;
  } finally {
    run.modelCalls.delete(work);
  }
  // A twin that is running needs no decision either.
  if (call.onHold === "tell" || held.isWarning || held.reason === "running") {
    return call.notRun(`held by the ledger (${held.reason}): ${held.message}`);
  }
  taken?.giveBack();
  run.holds.set(held.idempotencyKey, held);
  // A framework that stops cancels the reply's other calls, which would leave them in doubt.
  const others = () => [...run.modelCalls].filter(([, name]) => name === reply).map(([other]) => other);
  while (others().length > 0) await Promise.allSettled(others());
  throw held;
}

async function answer<R>(run: RunState, call: ModelCall<R>, origin: string): Promise<R> {
  const tells = call.onHold === "tell";
  const own = tells ? (await run.ledger.tools()).find(({ name }) => name === call.tool) : undefined;
  const rule = own ? new Rule(call.tool, { effect: "read" }) : (call.rule ?? ruleFor(call.tool));
  const named = isPlainObject(call.args) ? call.args : { $args: [call.args] };
  const request = new CallRequest(run, rule, [call.args], named, {
    key: keyIfAny(rule, call.args),
    callId: call.callId,
    origin,
    style: run.style ?? "continue",
    reader: tells ? "model_with_tools" : "model",
    signals: [call.signal],
  });
  if (own) return answerLedgerTool(call, own, request, named);
  let begun: Execution | Replay;
  try {
    begun = await request.beginDispatched();
  } catch (error) {
    if (error instanceof LedgerError && error.code === "result_too_large") return call.replayed(null, error.message);
    throw error;
  }
  run.knownOrigins.add(origin);
  if (!(begun instanceof Execution)) return resultFor(call, begun);
  const execution = begun;
  const result = await execution.execute(() => call.execute(execution));
  const failure = call.failureIn(result, execution);
  if (failure !== undefined && execution.heldInside) execution.sawError(execution.heldInside);
  if (failure === undefined) await execution.recordResult(call.stored(result));
  else await execution.recordErrorResult(failure, call.stored(result));
  // A framework's own wording of these would leave out the way out, or hide a pause.
  const [error] = execution.toolError ?? [];
  if (heldIn(error) || (error instanceof LedgerError && error.code === "key_conflict")) throw error;
  return result;
}

/** A model's arguments may not suffice for the tool's `key`. */
function keyIfAny(rule: Rule, args: unknown): string | undefined {
  try {
    return rule.keyFor([args]);
  } catch {
    return undefined;
  }
}

async function answerLedgerTool<R>(
  call: ModelCall<R>,
  tool: ToolDefinition,
  request: CallRequest,
  args: Members,
): Promise<R> {
  // A decision is recorded as a call, or the replay of its reply would decide a later doubt unseen.
  const begun = tool.read_only ? undefined : await request.begin();
  let outcome: [text: string, isError: boolean];
  if (begun && !(begun instanceof Execution)) {
    outcome = outcomeOf(begun) as typeof outcome;
  } else {
    try {
      outcome = [(await request.run.send<{ text: string }>("tools.call", { name: tool.name, args })).text, false];
    } catch (error) {
      if (!(error instanceof LedgerError) || error.code === "unavailable") throw error;
      outcome = [error.message, true];
    }
    await begun?.recordResult(outcome);
  }
  return outcome[1] ? call.notRun(outcome[0]) : call.replayed(outcome[0], undefined);
}

function resultFor<R>(call: ModelCall<R>, replay: Replay): R {
  const { status, notice } = replay;
  if (status === "skipped") return call.notRun(notice ?? status);
  const details = failureDetails(replay);
  if (!notice && "shown" in details) return call.replayedFailure(decodeLeniently(details.shown));
  let value: unknown;
  try {
    value = outcomeOf(replay);
  } catch (error) {
    if (status !== "failed" && error instanceof ResultUnavailable) return call.replayed(messageOf(error), notice);
    // The very same request gets the exception that its framework had.
    if (status !== "failed" || !(notice || error instanceof Failed)) throw error;
    return call.notRun(notice ? `${notice}\n${failureMessage(replay)}` : failureMessage(replay));
  }
  return call.replayed(value, notice);
}
