export { registerClasses } from "./classes.js";
export { currentCall, currentRun } from "./current.js";
export type { HoldReason, WaitOptions } from "./errors.js";
export {
  Failed,
  Held,
  heldIn,
  InDoubt,
  LedgerError,
  NoEffect,
  NoRun,
  ResultUnavailable,
  UnstableValue,
} from "./errors.js";
export type { Cost } from "./exchange.js";
export type {
  Action,
  Decision,
  PacketOptions,
  Recovered,
  RecoverOptions,
  ResolveOptions,
  SidecarOptions,
  ToolDefinition,
  TranscriptFormat,
} from "./ledger.js";
export { defaultLedger, Ledger, run } from "./ledger.js";
export type { RunFunction, RunOptions } from "./lifecycle.js";
export { type ModelOptions, model } from "./model.js";
export type { OnHold } from "./model-call.js";
export { type CutOffCall, type Finding, Happened, type Probe } from "./probes.js";
export type { Effect, ToolOptions } from "./rules.js";
export type { CallOptions, CallResult, Run } from "./run.js";
export type { Call } from "./scope.js";
export type { ServiceOptions } from "./service.js";
export { tool } from "./tool.js";
export { Toolbox, type ToolResult } from "./toolbox.js";
export type { CallView } from "./transport.js";
export type { Usage } from "./usage.js";
