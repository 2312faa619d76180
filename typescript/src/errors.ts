/** What the package throws. Each error has a stable `code`, the cause and the way out. */

export class LedgerError extends Error {
  override name = "LedgerError";
  readonly code: string;
  /** The way out. `message` ends with it. */
  readonly hint: string | undefined;

  constructor(code: string, message: string, hint?: string | null, options?: ErrorOptions) {
    super(hint ? `${message}\nhint: ${hint}` : message, options);
    this.code = code;
    this.hint = hint ?? undefined;
  }
}

export type HoldReason = "in_doubt" | "running" | "approval" | "diverged";

export interface WaitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** The members of a begin's `hold` answer. */
export interface Hold {
  reason: HoldReason;
  status: string;
  message: string;
  idempotency_key: string;
}

/** The tool did not run: the call `idempotencyKey` must be decided first. The message has the commands. */
export class Held extends LedgerError {
  override name = "Held";
  readonly reason: HoldReason;
  readonly idempotencyKey: string;
  /** Nothing need be decided: the call may repeat that one, and runs if it is asked for again. */
  readonly isWarning: boolean;
  readonly #wait: (options: WaitOptions) => Promise<boolean>;

  constructor(hold: Hold, wait: (options: WaitOptions) => Promise<boolean>) {
    super("held", hold.message);
    this.reason = hold.reason;
    this.idempotencyKey = hold.idempotency_key;
    this.isWarning = hold.reason === "diverged" && hold.status !== "awaiting_approval";
    this.#wait = wait;
  }

  /** Resolves to true once it is worth asking for the call again, or to false when the time is up. */
  async wait(options: WaitOptions = {}): Promise<boolean> {
    return this.isWarning || this.#wait(options);
  }
}

/** The replay of a failure that no exception stands for, such as a denial. */
export class Failed extends LedgerError {
  override name = "Failed";
}

/** The call succeeded and does not run again, but its result cannot be given back. */
export class ResultUnavailable extends LedgerError {
  override name = "ResultUnavailable";
}

/** An argument, a config or a state cannot be encoded in a way that another process would repeat. */
export class UnstableValue extends LedgerError {
  override name = "UnstableValue";
}

/** A tool or a model was called outside any run. */
export class NoRun extends LedgerError {
  override name = "NoRun";
}

/** Throw this from a tool that knows that it changed nothing. It speaks only for that tool, not for one around it. */
export class NoEffect extends Error {
  override name = "NoEffect";
}

/** Throw this from a tool that cannot tell whether it took effect. */
export class InDoubt extends Error {
  override name = "InDoubt";
}

/** A value cannot be written as JSON, or rebuilt from it. The message says which. */
export class NotSerializable extends Error {}

export function printNotice(notice: string): void {
  console.error(`ledger: ${notice}`);
}

/** The error and its causes, outermost first. */
export function causesOf(error: unknown): unknown[] {
  const chain = [error];
  for (let cause = error; typeof cause === "object" && cause !== null && "cause" in cause; ) {
    cause = cause.cause;
    if (cause === undefined || chain.includes(cause)) break;
    chain.push(cause);
  }
  return chain;
}

/** The hold that this error is, or that a framework has wrapped in it. */
export function heldIn(error: unknown): Held | undefined {
  // OpenAI Agents keeps a tool's exception in `error`.
  const wrapped = causesOf(error).flatMap((cause) => [cause, (cause as { error?: unknown } | null)?.error]);
  return wrapped.find((cause) => cause instanceof Held);
}
