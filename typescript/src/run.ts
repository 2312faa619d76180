/** One attempt at a job, as its function sees it. */

import { encodeOrThrow } from "./codec.js";
import { absolute, CallRequest, Execution, perform } from "./execution.js";
import { type Members, snakeCased, validText } from "./json.js";
import type { Action, Decision, Ledger, PacketOptions, ResolveOptions, TranscriptFormat } from "./ledger.js";
import { ruleFor } from "./rules.js";
import type { RunState } from "./run-state.js";
import type { CallView } from "./transport.js";

const MAX_REASON_CHARS = 2000;

export interface CallOptions {
  /** A label, by which `repair` finds the call. */
  callId?: string;
  /** The call's identity, in place of its arguments. */
  key?: string;
  /** `REPLY/CALL`: a name for the model's reply that no other reply in the job has, and the call's id. */
  origin?: string;
  signal?: AbortSignal;
}

export interface CallResult<T> {
  value: T;
  idempotencyKey: string;
  /** The function did not run: `value` is from the record. */
  replayed: boolean;
  /** What to tell a model beside the value, if anything. */
  notice: string | undefined;
  /** The arguments whose new values were not applied, because `keyFields` matched an earlier call. */
  differs: string[];
}

export class Run {
  previousRunId: string | undefined;
  providerSessionId: string | undefined;
  retryCount = 0;
  /** One for each call that the start found cut off. */
  decisions: Decision[] = [];
  /** The state of the checkpoint that it started from. */
  state: unknown;
  /** The `input` of this run, or else of its turn's previous one. */
  input: unknown;
  readonly #state: RunState;

  constructor(state: RunState) {
    this.#state = state;
    state.handle = this;
  }

  get job(): string {
    return this.#state.job;
  }

  get runId(): string {
    return this.#state.runId;
  }

  get ledger(): Ledger {
    return this.#state.ledger;
  }

  /** Records `fn(args)` under a tool's name, and says whether the value is a replay. */
  async call<A extends object, R>(
    tool: string,
    fn: (args: A) => R,
    args: A,
    options: CallOptions = {},
  ): Promise<CallResult<Awaited<R>>> {
    const rule = ruleFor(tool);
    const { callId, origin, signal, key = rule.keyFor([args]) } = options;
    const request = new CallRequest(this.#state, rule, [args], args as Members, {
      callId,
      origin,
      key,
      signals: [signal],
    });
    const beginning = request.beginDispatched();
    const value = (await this.#state.track(perform(beginning, () => fn(args)))) as Awaited<R>;
    const call = await beginning;
    if (call instanceof Execution) {
      return { value, idempotencyKey: call.call.idempotencyKey, replayed: false, notice: undefined, differs: [] };
    }
    return {
      value,
      idempotencyKey: call.idempotency_key,
      replayed: true,
      notice: call.notice,
      differs: call.differs ?? [],
    };
  }

  /** Stores `state`, which must reflect every call made so far. Returns the checkpoint's id. */
  async checkpoint(state: unknown, options: { label?: string; outputs?: string[] } = {}): Promise<string> {
    const plain = { label: options.label, outputs: absolute(options.outputs ?? []) };
    const encoded = { state: encodeOrThrow("the state", state ?? null) };
    return (await this.#state.send<{ checkpoint_id: string }>("run.checkpoint", plain, encoded)).checkpoint_id;
  }

  /** Stores ids as soon as they are known. */
  async update(ids: { providerSessionId?: string; traceId?: string }): Promise<void> {
    await this.#state.send("run.update", snakeCased(ids));
    this.providerSessionId = ids.providerSessionId ?? this.providerSessionId;
  }

  packet(options?: PacketOptions): Promise<string> {
    return this.ledger.packet(this.job, options);
  }

  query(filters: Members = {}): Promise<CallView[]> {
    return this.ledger.query({ ...filters, job: this.job });
  }

  resolve(idempotencyKey: string, action: Action, reason: string, options?: ResolveOptions): Promise<Decision> {
    return this.ledger.resolve(idempotencyKey, action, reason, options);
  }

  repair<M>(messages: readonly M[], format: TranscriptFormat): Promise<M[]> {
    return this.ledger.repair(this.job, messages, format);
  }

  /** Ends the run now. It is refused, with the run still live, while a call is unfinished. */
  succeed(summary?: string, options: { skipOwed?: boolean } = {}): Promise<void> {
    return this.#end("run.end", { status: "succeeded", summary, skip_owed: options.skipOwed });
  }

  fail(message: string, options: { retryable?: boolean } = {}): Promise<void> {
    const failure = { class: "execution", message: validText(message, MAX_REASON_CHARS), retryable: options.retryable };
    return this.#end("run.end", { status: "failed", failure });
  }

  /** Pauses the run. With `state`, that is its last checkpoint. */
  async interrupt(reason?: string, options: { state?: unknown } = {}): Promise<void> {
    const state = encodeOrThrow("the state", options.state ?? null);
    await this.#end("run.interrupt", { reason: reason && validText(reason, MAX_REASON_CHARS) }, { state });
  }

  async #end(method: string, plain: Members, encoded?: Record<string, string>): Promise<void> {
    await this.#state.send(method, plain, encoded);
    this.#state.isOwned = false;
  }
}
