/** Finds the run and the call that the calling code is inside. */

import { NoRun } from "./errors.js";
import { enclosingRun } from "./ledger.js";
import { Run } from "./run.js";
import type { RunState } from "./run-state.js";
import { type Call, scopes } from "./scope.js";

export function findRun(): RunState | undefined {
  const scope = scopes.getStore();
  return scope ? scope.run : enclosingRun();
}

export function requireRun(what: string): RunState {
  const run = findRun();
  if (!run) throw new NoRun("no_run", `${what} outside any run`, "put it inside `run(job, async () => { … })`");
  return run;
}

/** The run in which a tool that is called here is recorded. */
export function currentRun(): Run {
  const state = requireRun("this code is");
  return state.handle ?? new Run(state);
}

/** The call that the surrounding tool is executing. */
export function currentCall(): Call {
  const scope = scopes.getStore();
  const call = scope?.call?.call ?? scope?.pretended;
  if (!call)
    throw new NoRun("no_call", "no tool is executing here", "use currentCall() in the body of a recorded tool");
  return call;
}
