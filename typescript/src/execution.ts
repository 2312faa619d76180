/** Begins a call, runs its tool, and reports how that ended. */

import { describeError, tryEncode } from "./codec.js";
import { Held, type Hold, printNotice } from "./errors.js";
import { isObject, type Members, objectText, validText } from "./json.js";
import { boundedText, markRecorded, observe, tick } from "./observed.js";
import { sendWithProbes } from "./probes.js";
import { failureDetails, outcomeOf, type Replay, resultMember } from "./receipt.js";
import type { Effect, Rule } from "./rules.js";
import type { RunState } from "./run-state.js";
import { type Call, scopes } from "./scope.js";
import { withMembers } from "./transport.js";
import { anySignal, orAbort } from "./waiting.js";

/** How long a diverged call waits for parallel callers to ask for the older calls. */
const DIVERGED_WAIT_MS = 2000;
const MAX_ID_CHARS = 160;

interface Cleared {
  idempotency_key: string;
  downstream_key: string;
  attempt: number;
  effect: Effect;
}

type Begun = ({ verdict: "execute" } & Cleared) | ({ verdict: "replay" } & Replay) | ({ verdict: "hold" } & Hold);

export interface RequestOptions {
  key?: string | undefined;
  callId?: string | undefined;
  origin?: string | undefined;
  style?: string | undefined;
  reader?: string | undefined;
  signals?: (AbortSignal | undefined)[];
}

/** The params of `call.begin`. Made inside another tool, it has that call as its parent, and its style. */
export class CallRequest {
  readonly run: RunState;
  readonly rule: Rule;
  readonly key: string | undefined;
  readonly style: string | undefined;
  readonly reader: string | undefined;
  readonly signal: AbortSignal | undefined;
  readonly #outer: Execution | undefined;
  readonly #params: string;

  /** `args` are as the function takes them, and `named` as they are recorded. */
  constructor(run: RunState, rule: Rule, args: unknown[], named: Members, options: RequestOptions) {
    const around = scopes.getStore()?.call;
    const outer = around?.request.run === run ? around : undefined;
    this.#outer = outer;
    this.run = run;
    this.rule = rule;
    this.key = options.key;
    this.style = options.style ?? outer?.request.style;
    this.reader = options.reader ?? outer?.request.reader;
    this.signal = anySignal([outer ? outer.request.signal : run.signal, ...(options.signals ?? [])]);
    const plain = {
      run_id: run.runId,
      wait_ms: DIVERGED_WAIT_MS,
      key: this.key,
      call_id: options.callId && validText(options.callId, MAX_ID_CHARS),
      origin: options.origin,
      parent: outer?.call.idempotencyKey ?? run.parent,
      style: this.style,
      reader: this.reader,
    };
    this.#params = withMembers(objectText(plain, { args: rule.argumentsJson(named) }), rule.beginMembers(args));
  }

  /** An `execute` or `replay` answer. A hold is thrown. */
  async send(): Promise<Exclude<Begun, { verdict: "hold" }>> {
    const { run, signal } = this;
    signal?.throwIfAborted();
    const transport = await run.transport;
    const answer = await (this.rule.options.probe
      ? sendWithProbes<Begun>(transport, "call.begin", this.#params)
      : transport.send<Begun>("call.begin", this.#params));
    const key = answer.idempotency_key;
    if (answer.verdict === "hold") {
      const held = new Held(answer, (options) => run.ledger.wait(key, options));
      if (this.#outer) this.#outer.heldInside = held;
      throw held;
    }
    run.paused.delete(key);
    run.holds.delete(key);
    if (answer.verdict === "execute" && signal?.aborted) {
      const reason = "not started: its caller was cancelled first";
      await run.send("call.release", { idempotency_key: key, reason, abandoned: true });
      throw signal.reason;
    }
    return answer;
  }

  async begin(): Promise<Execution | Replay> {
    const answer = await this.send();
    return answer.verdict === "execute" ? new Execution(this, answer) : answer;
  }

  /** For an adapter or `run.call`, which reach the tool through other code that may catch its errors or retry. */
  async beginDispatched(): Promise<Execution | Replay> {
    let tries = 0;
    let call = await this.begin();
    // A replay skips that code, so its retries are asked for here.
    while (!(call instanceof Execution) && Number(failureDetails(call).retried) > tries) {
      tries = Number(failureDetails(call).retried);
      call = await this.begin();
    }
    // Where the dispatcher could not make the tool's key, the tool needs a record of its own.
    if (call instanceof Execution && (this.key || !this.rule.options.key)) {
      call.dispatchedTool = this.rule.tool;
      call.earlierTries = tries;
    }
    return call;
  }
}

/** LangGraph's `interrupt()`: the tool runs again from its start. */
function isPause(error: unknown): boolean {
  return isObject(error) && error.is_bubble_up === true && error.name !== "ParentCommand";
}

/** A call that is cleared to execute. */
export class Execution {
  readonly request: CallRequest;
  call: Call;
  /** A dispatcher began this call for the tool of that name, whose wrapper must not begin another. */
  dispatchedTool: string | undefined;
  earlierTries = 0;
  /** What the tool itself threw, which a framework or a wrapper may turn into a result or another exception. */
  toolError: [unknown] | undefined;
  /** The hold of a call inside this one, which a framework may hide in an error result. */
  heldInside: Held | undefined;
  /** The call was rejected before the tool's body ran. */
  neverStarted = false;
  /** Members of `observed` that only an adapter knows, such as the exit code in a result. */
  facts: Members = {};
  #started = tick();
  #isRecorded = false;

  constructor(request: CallRequest, answer: Cleared) {
    this.request = request;
    this.call = this.#callOf(answer);
  }

  #callOf({ idempotency_key, downstream_key, attempt }: Cleared): Call {
    const { signal } = this.request;
    return { idempotencyKey: idempotency_key, downstreamKey: downstream_key, attempt, signal, outputs: [] };
  }

  /** Runs the tool, and records an exception or an abort. The caller records a result. */
  async execute<T>(body: () => T): Promise<Awaited<T>> {
    const { run, signal } = this.request;
    try {
      const value = await orAbort(Promise.resolve(scopes.run({ run, call: this }, body)), signal);
      if (/Generator\]$/.test(Object.prototype.toString.call(value))) {
        throw new TypeError(
          "the tool returned a generator, whose work would go unrecorded; do the work before returning",
        );
      }
      return value;
    } catch (error) {
      await this.recordException(error);
      throw error;
    }
  }

  /** For the wrapped tool under a dispatcher. A retry asks the ledger again, and may get a receipt or a hold. */
  async runBody(body: () => unknown): Promise<unknown> {
    this.dispatchedTool = undefined;
    try {
      if (this.toolError) {
        await this.recordException(this.toolError[0], `,"retried":${++this.earlierTries}`);
        const answer = await this.request.send();
        if (answer.verdict === "replay") return outcomeOf(answer);
        this.call = this.#callOf(answer);
        this.toolError = undefined;
        this.#started = tick();
        this.#isRecorded = false;
      }
      return await body();
    } catch (error) {
      this.dispatchedTool = this.request.rule.tool;
      this.toolError = [error];
      throw error;
    }
  }

  /** For an adapter. The wrapped tool is nearer to the cause, so what that saw is kept. */
  sawError(error: unknown, neverStarted = false): void {
    if (this.toolError) return;
    this.toolError = [error];
    this.neverStarted = neverStarted;
  }

  recordResult(value: unknown): Promise<void> {
    if (this.toolError) return this.recordException(this.toolError[0], detail("fallback", value));
    return this.#finish(`"status":"succeeded",${resultMember(value)}`);
  }

  /** The framework's result, `shown`, says that the tool failed. */
  recordErrorResult(text: string, shown: unknown): Promise<void> {
    if (this.toolError) return this.recordException(this.toolError[0], detail("shown", shown));
    const message = JSON.stringify(text.toWellFormed());
    return this.#recordError({ text: boundedText(text) }, `"message":${message}${detail("shown", shown)}`);
  }

  /** `details` are more members to store with it. */
  async recordException(error: unknown, details = ""): Promise<void> {
    // A retry has ended the attempt, and was not cleared to start another.
    if (this.#isRecorded) return;
    const { run, signal } = this.request;
    if (isPause(error)) {
      this.#isRecorded = true;
      run.paused.add(this.call.idempotencyKey);
      await run.send("call.release", { idempotency_key: this.call.idempotencyKey, reason: "paused by its framework" });
      return;
    }
    const [cause] = this.toolError ?? [error];
    const observed = observe(cause, this.#started);
    observed.cancelled ||= signal?.aborted;
    markRecorded(cause);
    markRecorded(error);
    await this.#recordError(observed, describeError(error) + details);
  }

  #recordError(observed: Members, error: string): Promise<void> {
    return this.#finish(
      `"observed":${JSON.stringify(this.neverStarted ? { never_started: true } : { ...observed, ...this.facts })},"error":{${error}}`,
    );
  }

  /** `outcome` is JSON members. */
  async #finish(outcome: string): Promise<void> {
    this.#isRecorded = true;
    const { run } = this.request;
    const { idempotencyKey, attempt, externalId, costUsd, outputs } = this.call;
    const transport = await run.transport;
    const params = `{"run_id":${JSON.stringify(run.runId)},"idempotency_key":"${idempotencyKey}","attempt":${attempt},${outcome}}`;
    if (externalId !== undefined || costUsd !== undefined || outputs.length > 0) {
      try {
        const extras = { external_id: externalId?.toString(), cost_usd: costUsd, outputs: absolute(outputs) };
        await transport.send("call.finish", withMembers(params, JSON.stringify(extras).slice(1, -1)));
        return;
      } catch (error) {
        // A bad cost or path must not keep the outcome from being recorded.
        await transport.send("call.finish", params);
        printNotice(`the cost, id and outputs of ${this.request.rule.tool} were not recorded: ${error}`);
        return;
      }
    }
    await transport.send("call.finish", params);
  }
}

export function absolute(paths: readonly string[]): string[] {
  return paths.map((path) => (path.startsWith("/") ? path : `${process.cwd()}/${path}`));
}

function detail(name: string, value: unknown): string {
  const json = tryEncode(value);
  return json === undefined ? "" : `,"${name}":${json}`;
}

/** The tool's value, from running it or from its receipt. */
export async function perform(beginning: Promise<Execution | Replay>, body: () => unknown): Promise<unknown> {
  const call = await beginning;
  if (call instanceof Execution) {
    const value = await call.execute(body);
    await call.recordResult(value);
    return value;
  }
  if (call.differs?.length && call.notice) printNotice(call.notice);
  return outcomeOf(call);
}
