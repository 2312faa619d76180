/** Starts a run, runs its function, and ends it as that function ends. */

import { decode, encodeOrThrow, isError, messageOf } from "./codec.js";
import { heldIn, LedgerError, printNotice } from "./errors.js";
import { absolute } from "./execution.js";
import { objectText, snakeCased, stringify } from "./json.js";
import type { Decision, Ledger } from "./ledger.js";
import { sendWithProbes } from "./probes.js";
import { allRules } from "./rules.js";
import { Run } from "./run.js";
import { RunState } from "./run-state.js";
import { scopes } from "./scope.js";
import { PROTOCOL, type Transport } from "./transport.js";
import { sleep } from "./waiting.js";

/** A killed program's sidecar needs a moment to notice, and until then the run is live. */
const LIVE_RUN_GRACE_MS = 500;
const MAX_SETTLE_WAIT_MS = 60_000;

/** The params of `run.start`, and a signal. */
export interface RunOptions {
  turn?: string | undefined;
  mode?: "incremental" | "resume-only" | "clean";
  style?: "replay" | "continue";
  from?: string;
  goal?: string;
  config?: unknown;
  input?: unknown;
  labels?: Record<string, string>;
  workspace?: string | undefined;
  providerSessionId?: string;
  traceId?: string;
  leaseS?: number;
  maxRetries?: number;
  retryFailed?: boolean;
  ifDone?: "skip" | "again";
  ifLive?: "refuse" | "wait";
  waitMs?: number;
  takeover?: boolean;
  force?: boolean;
  /** Its abort leaves the running writes in doubt, starts no further tool, and ends the run as `interrupted`. */
  signal?: AbortSignal | undefined;
}

export type RunFunction<T> = (run: Run) => T | Promise<T>;

interface Started {
  run_id: string;
  previous_run_id: string | null;
  provider_session_id: string | null;
  retry_count: number;
  decisions: Decision[];
  checkpoint: { checkpoint_id: string; state: unknown } | null;
  input?: unknown;
  lease_s: number | null;
  notices: string[];
}

/** `stored` has members that are JSON already, from an earlier run. */
export async function performRun<T>(
  ledger: Ledger,
  transport: Transport,
  job: string,
  fn: RunFunction<T>,
  options: RunOptions,
  stored: Record<string, string | undefined> = {},
): Promise<T> {
  const started = await start(transport, job, options, stored);
  const state = new RunState(ledger, transport, job, started.run_id);
  state.isOwned = true;
  state.signal = options.signal;
  state.style = options.style;
  const run = new Run(state);
  const stopRenewing = transport.needsLeases && started.lease_s ? renewLease(state, started.lease_s) : undefined;
  try {
    let value: T;
    try {
      await takeOver(run, state, started, options);
      value = await scopes.run({ run: state }, fn, run);
    } catch (error) {
      // What went wrong in the function matters more than that the ledger could not be told.
      await endAfterError(run, state, error).catch(() => {});
      throw heldIn(error) ?? error;
    }
    await endNormally(run, state);
    return value;
  } finally {
    stopRenewing?.();
  }
}

async function start(
  transport: Transport,
  job: string,
  options: RunOptions,
  stored: Record<string, string | undefined>,
): Promise<Started> {
  const { config, input, workspace, signal, ...plain } = options;
  const params = objectText(
    { ...snakeCased(plain), job, workspace: workspace && absolute([workspace])[0] },
    {
      config: config === undefined ? undefined : encodeOrThrow("the config", config, "identity"),
      input: input === undefined ? undefined : encodeOrThrow("the input", input),
      rules: stringify(allRules()),
      ...stored,
    },
  );
  const deadline = Date.now() + LIVE_RUN_GRACE_MS;
  for (;;) {
    signal?.throwIfAborted();
    try {
      return await sendWithProbes<Started>(transport, "run.start", params);
    } catch (error) {
      if (error instanceof LedgerError && error.code === "invalid_params") await refuseFirstProtocol(transport);
      if (!(error instanceof LedgerError) || error.code !== "run_live" || Date.now() > deadline) throw error;
    }
    await sleep(LIVE_RUN_GRACE_MS / 25);
  }
}

/** A ledger of protocol 1 has no way to say that it is too old. */
async function refuseFirstProtocol(transport: Transport): Promise<void> {
  try {
    await transport.send("ledger.hello", "{}");
  } catch (error) {
    if (!(error instanceof LedgerError) || error.code !== "unknown_method") return;
    const message = `this package needs protocol ${PROTOCOL}, but the ledger speaks 1`;
    throw new LedgerError("protocol_mismatch", message, "upgrade the `ledger` binary or the service");
  }
}

/** Hands the run what its start found. */
async function takeOver(run: Run, state: RunState, started: Started, options: RunOptions): Promise<void> {
  for (const notice of started.notices) printNotice(notice);
  run.previousRunId = started.previous_run_id ?? undefined;
  run.providerSessionId = started.provider_session_id ?? undefined;
  run.retryCount = started.retry_count;
  try {
    run.input = options.input ?? decode(started.input);
    run.state = decode(started.checkpoint?.state);
  } catch (cause) {
    throw new LedgerError("inconsistent", `the stored state or input cannot be given back: ${messageOf(cause)}`);
  }
  run.decisions = await waitForProbes(state, started.decisions);
  state.signal?.throwIfAborted();
}

/** A probe's "no" counts only after a while. Waiting for that spares the user a hold and a second resume. */
async function waitForProbes(state: RunState, decisions: Decision[]): Promise<Decision[]> {
  const moments = decisions.flatMap(({ evidence }) => (evidence.settles_at ? [Date.parse(evidence.settles_at)] : []));
  const ms = Math.max(0, Math.max(...moments) - Date.now());
  if (moments.length === 0 || ms > MAX_SETTLE_WAIT_MS) return decisions;
  printNotice(`waiting ${Math.round(ms / 1000)} s to ask the probe again`);
  await sleep(ms + 10, state.signal);
  const params = stringify({ run_id: state.runId, rules: allRules() });
  const found = await sendWithProbes<{ decisions: Decision[] }>(await state.transport, "run.reconcile", params);
  return [
    ...new Map([...decisions, ...found.decisions].map((decision) => [decision.idempotency_key, decision])).values(),
  ];
}

/** From the program's own event loop, so that a frozen worker loses its lease. */
function renewLease(state: RunState, seconds: number): () => void {
  let isRenewing = false;
  const timer = setInterval(
    async () => {
      if (isRenewing || !state.isOwned) return;
      isRenewing = true;
      // If the run is no longer live, its next call says so.
      await state.send("run.update").catch(() => {});
      isRenewing = false;
    },
    (seconds * 1000) / 3,
  );
  timer.unref?.();
  return () => clearInterval(timer);
}

async function finishCalls(state: RunState): Promise<void> {
  while (state.underWay.size > 0) await Promise.all(state.underWay);
}

async function endAfterError(run: Run, state: RunState, error: unknown): Promise<void> {
  const held = heldIn(error) ?? [...state.holds.values()][0];
  // `Promise.all` rejects while its other calls run on. A pause must not leave those in doubt.
  if (held || state.signal?.aborted) await finishCalls(state);
  if (!state.isOwned) return;
  if (held) await run.interrupt(`held: ${held.reason}`);
  else if (state.signal?.aborted) await run.interrupt("aborted");
  else await run.fail(isError(error) ? `${error.name}: ${error.message}` : messageOf(error));
}

async function endNormally(run: Run, state: RunState): Promise<void> {
  await finishCalls(state);
  if (!state.isOwned) return;
  // A framework may have swallowed the hold, as a stream does.
  const [held] = state.holds.values();
  if (held || state.signal?.aborted) {
    await endAfterError(run, state, held);
    throw held ?? state.signal?.reason;
  }
  // A framework's pause is no error: the program has been told, and will come back.
  if (state.isFrameworkPaused()) return run.interrupt("paused by its framework");
  const ended = await state.send<{ status: string; summary: string }>("run.end", {
    status: "succeeded",
    if_unfinished: "interrupt",
  });
  state.isOwned = false;
  if (ended.status !== "succeeded") throw new LedgerError("unreconciled", ended.summary);
}
