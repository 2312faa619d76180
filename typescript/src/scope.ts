/** The run and the call that the calling code is inside. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { Execution } from "./execution.js";
import type { RunState } from "./run-state.js";

export interface Scope {
  run?: RunState;
  call?: Execution | undefined;
  /** A recorded model call is under way here, so one inside it is the same call. */
  isAsking?: boolean;
  /** Under `unrecorded`: the call that a tool sees in place of a real one. */
  pretended?: Call;
}

/** What a tool knows about its call, and may add to the record. */
export interface Call {
  /** The call's name in the ledger, the same on every attempt. */
  readonly idempotencyKey: string;
  /** Pass it on as the `Idempotency-Key`. It changes only where the provider must treat a retry as new. */
  readonly downstreamKey: string;
  readonly attempt: number;
  /** Aborts when the run's signal or the call's own does. */
  readonly signal: AbortSignal | undefined;
  /** Its id in the system that it acted on. */
  externalId?: string;
  costUsd?: number;
  /** Paths of the files that it wrote, which a resume checks or restores. */
  outputs: string[];
}

export const scopes = new AsyncLocalStorage<Scope>();
