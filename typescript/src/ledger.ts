/** A ledger: its runs, and the operations that need none. */

import { encodeOrThrow } from "./codec.js";
import { LedgerError, type WaitOptions } from "./errors.js";
import { type Members, objectText, snakeCased, stringify } from "./json.js";
import { performRun, type RunFunction, type RunOptions } from "./lifecycle.js";
import { Run } from "./run.js";
import { RunState } from "./run-state.js";
import { scopes } from "./scope.js";
import { Service, type ServiceOptions } from "./service.js";
import type { CallView, Transport } from "./transport.js";

export type Action = "adopt" | "rerun" | "fail" | "skip" | "approve" | "deny" | "same" | "gone" | "invalidate";
export type TranscriptFormat = "anthropic" | "openai" | "gemini" | "bedrock" | "ai-sdk" | "langchain";

/** What is left out is found as the command line finds it. */
export interface SidecarOptions {
  /** A file, a PostgreSQL database or a service. */
  db?: string | undefined;
  /** The folder for packets and summaries, and for the default database. */
  home?: string | undefined;
  policy?: string | undefined;
  token?: string | undefined;
}

export interface PacketOptions {
  maxChars?: number;
  /** Who reads it: it names only the ways out that they have. */
  reader?: "person" | "model_with_shell" | "model_with_tools" | "model";
}

export interface ResolveOptions {
  /** With `adopt`: what the call's replay returns. */
  result?: unknown;
  by?: "person" | "model" | "adapter";
}

export interface Decision {
  idempotency_key: string;
  tool: string;
  action: string;
  reason: string;
  evidence: { settles_at?: string | null; [member: string]: unknown };
  [member: string]: unknown;
}

export interface ToolDefinition {
  name: string;
  description: string;
  input_schema: Members;
  read_only: boolean;
}

export interface RecoverOptions {
  /** Only jobs that have all of these. */
  labels?: Record<string, string>;
  /** The most turns to resume. */
  limit?: number;
  signal?: AbortSignal;
}

/** How one recovered turn ended. */
export type Recovered<T> = { job: string; turn: string | undefined } & PromiseSettledResult<T>;

interface Claimed {
  run: { job: string; turn?: string | null };
  workspace: string | null;
  charter: { config?: unknown; input?: unknown };
}

/** Under a service's limit for an answer. */
const LONG_POLL_MS = 20_000;

export class Ledger {
  readonly #service: Service | undefined;
  readonly #variables: Record<string, string | undefined> = {};
  readonly #folder: string = "";
  #sidecar: Transport | undefined;
  #tools: ToolDefinition[] | undefined;

  /** With `url` it uses `fetch` alone. Otherwise its first request starts `ledger rpc`. */
  constructor(options: SidecarOptions | ServiceOptions = {}) {
    if (typeof options !== "object") throw new TypeError('Ledger takes options, as in new Ledger({ db: "ledger.db" })');
    const known = "url" in options ? ["url", "token", "retryMs", "fetch"] : ["db", "home", "policy", "token"];
    const unknown = Object.keys(options).find((name) => !known.includes(name));
    if (unknown) throw new TypeError(`this Ledger has no option \`${unknown}\`; it has ${known.join(", ")}`);
    if ("url" in options) {
      // A drill must never touch the ledger that the program names.
      const { LEDGER_DRILL_URL: url, LEDGER_DRILL_TOKEN: token } = globalThis.process?.env ?? {};
      this.#service = new Service(url ? { url, token } : options);
      return;
    }
    // In the environment, a password in a URL stays out of the process list.
    this.#variables = { ...process.env };
    this.#folder = process.cwd();
    for (const [name, value] of Object.entries(options)) {
      if (value !== undefined) this.#variables[`LEDGER_${name.toUpperCase()}`] = value;
    }
    if (options.db ?? options.home) this.#variables.LEDGER_RUN_ID = undefined;
  }

  /** Starts the job or resumes it, runs `fn`, and ends the run as `fn` ends. Under `ledger run` of the job, joins that run. */
  async run<T>(job: string, fn: RunFunction<T>, options: RunOptions = {}): Promise<T> {
    if (typeof fn !== "function")
      throw new TypeError('run() takes a job and a function, as in run("report-7", async () => …)');
    const { LEDGER_JOB, LEDGER_RUN_ID } = this.#variables;
    if (LEDGER_RUN_ID && job === LEDGER_JOB) return this.join(job, LEDGER_RUN_ID, fn, options);
    return performRun(this, await this.#transport(), job, fn, options);
  }

  /** Records the tools of `fn` in another process's run, and does not end that. */
  async join<T>(job: string, runId: string, fn: RunFunction<T>, options: Pick<RunOptions, "signal"> = {}): Promise<T> {
    const state = this.stateOf(job, runId);
    state.signal = options.signal;
    await state.send("run.update");
    return scopes.run({ run: state }, fn, new Run(state));
  }

  /** @internal */
  stateOf(job: string, runId: string): RunState {
    const state = new RunState(this, this.#transport(), job, runId);
    if (runId === this.#variables.LEDGER_RUN_ID) state.parent = this.#variables.LEDGER_IDEMPOTENCY_KEY || undefined;
    return state;
  }

  /**
   * Resumes, one after another, the turns that have an `input` and that crashed or whose holds are settled.
   * Several workers can do so at once.
   */
  async recover<T>(handler: RunFunction<T>, options: RecoverOptions = {}): Promise<Recovered<T>[]> {
    const { labels, signal, limit = Number.POSITIVE_INFINITY } = options;
    for await (const _ of this.#pages("ledger.sweep", {})) signal?.throwIfAborted();
    const recovered: Recovered<T>[] = [];
    for await (const page of this.#pages<{ runs: { run_id: string }[] }>("job.recoverable", { by: "input", labels })) {
      for (const { run_id } of page.runs) {
        if (recovered.length >= limit || signal?.aborted) return recovered;
        const claimed = await this.#claim(run_id);
        if (!claimed) continue;
        const { job, turn } = claimed.run;
        const { config } = claimed.charter;
        const start = { turn: turn ?? undefined, workspace: claimed.workspace ?? undefined, signal };
        const stored = { config: config === undefined ? undefined : stringify(config) };
        const [outcome] = await Promise.allSettled([
          performRun(this, await this.#transport(), job, handler, start, stored),
        ]);
        recovered.push({ job, turn: start.turn, ...outcome });
      }
    }
    return recovered;
  }

  /** Nothing, if another worker was first. */
  async #claim(runId: string): Promise<Claimed | undefined> {
    try {
      return await this.request<Claimed>("job.claim", { run_id: runId });
    } catch (error) {
      if (error instanceof LedgerError && error.code === "wrong_status") return undefined;
      throw error;
    }
  }

  /** Resolves to true once it is worth asking for the call again, or to false when the time is up. */
  async wait(
    idempotencyKey: string,
    { timeoutMs = Number.POSITIVE_INFINITY, signal }: WaitOptions = {},
  ): Promise<boolean> {
    const deadline = Date.now() + timeoutMs;
    // A service answers before its own timeout, so one request may not last.
    do {
      const waitMs = Math.ceil(Math.max(0, Math.min(LONG_POLL_MS, deadline - Date.now())));
      const params = objectText({ idempotency_key: idempotencyKey, wait_ms: waitMs });
      const transport = await this.#transport();
      if ((await transport.send<{ ask_again: boolean }>("call.wait", params, signal)).ask_again) return true;
    } while (Date.now() < deadline);
    return false;
  }

  /** Any operation, with plain JSON values and the protocol's own names. */
  async request<T = Members>(method: string, params: Members = {}): Promise<T> {
    return (await this.#transport()).send<T>(method, stringify(params));
  }

  /** Its status, runs, counts and decisions. */
  job(job: string): Promise<{ status: string; [member: string]: unknown }> {
    return this.request("job.get", { job });
  }

  /** Markdown that tells a model where the job stands and what to do first. */
  async packet(job: string, options: PacketOptions = {}): Promise<string> {
    return (await this.request<{ markdown: string }>("job.packet", { ...snakeCased(options), job })).markdown;
  }

  /** The calls that pass the filters of `call.query`, from all its pages. Masked unless `reveal` is true. */
  async query(filters: Members = {}): Promise<CallView[]> {
    const limit = Number(filters.limit ?? Number.POSITIVE_INFINITY);
    const calls: CallView[] = [];
    for await (const page of this.#pages<{ calls: CallView[] }>("call.query", snakeCased(filters))) {
      if (calls.push(...page.calls) >= limit) break;
    }
    return calls.slice(0, limit);
  }

  /** Records a decision about a call, by default as a person's. */
  async resolve(
    idempotencyKey: string,
    action: Action,
    reason: string,
    options: ResolveOptions = {},
  ): Promise<Decision> {
    const result = options.result === undefined ? undefined : encodeOrThrow("the result", options.result);
    const params = objectText({ idempotency_key: idempotencyKey, action, reason, by: options.by }, { result });
    return (await this.#transport()).send("call.resolve", params);
  }

  /** The messages, as plain data, with one result for each tool call that a crash left without. */
  async repair<M>(job: string, messages: readonly M[], format: TranscriptFormat): Promise<M[]> {
    return (await this.request<{ messages: M[] }>("transcript.repair", { job, format, messages })).messages;
  }

  /** `ledger_packet`, `ledger_lookup` and `ledger_resolve`, to offer to a model. */
  async tools(): Promise<ToolDefinition[]> {
    this.#tools ??= (await this.request<{ tools: ToolDefinition[] }>("tools.list")).tools;
    return structuredClone(this.#tools);
  }

  /** Ends its sidecar, as the program's exit does. A run that is still open counts as crashed. */
  async close(): Promise<void> {
    await this.#sidecar?.close();
  }

  async *#pages<P>(method: string, params: Members): AsyncGenerator<P & { next_cursor: string | null }> {
    let cursor: string | null | undefined;
    do {
      const page: P & { next_cursor: string | null } = await this.request(method, { ...params, cursor });
      yield page;
      cursor = page.next_cursor;
    } while (cursor);
  }

  async #transport(): Promise<Transport> {
    if (this.#service) return this.#service;
    if (this.#sidecar && !this.#sidecar.hasEnded) return this.#sidecar;
    // Late, so that a program which uses `fetch` alone never loads child_process.
    const { startSidecar } = await import("#sidecar");
    if (!this.#sidecar || this.#sidecar.hasEnded) this.#sidecar = startSidecar(this.#folder, this.#variables);
    return this.#sidecar;
  }
}

/** By the working directory and the variables that each was found by. */
const defaults = new Map<string, Ledger>();

/** The ledger that the command line would use here and now. */
export function defaultLedger(): Ledger {
  const settings = JSON.stringify([
    process.cwd(),
    Object.entries(process.env).filter(([name]) => name.startsWith("LEDGER_")),
  ]);
  const ledger = defaults.get(settings) ?? new Ledger();
  defaults.set(settings, ledger);
  return ledger;
}

let enclosing: RunState | undefined;

/** The run that `ledger run` started around this program. */
export function enclosingRun(): RunState | undefined {
  const { LEDGER_JOB = "", LEDGER_RUN_ID } = globalThis.process?.env ?? {};
  if (LEDGER_RUN_ID) enclosing ??= defaultLedger().stateOf(LEDGER_JOB, LEDGER_RUN_ID);
  return enclosing;
}

/** Starts the job in the default ledger or resumes it, runs `fn`, and ends the run as `fn` ends. */
export function run<T>(job: string, fn: RunFunction<T>, options?: RunOptions): Promise<T> {
  return defaultLedger().run(job, fn, options);
}
