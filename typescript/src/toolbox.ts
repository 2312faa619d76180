/** Makes a model's tool calls for a hand-written loop, as an adapter does for a framework. */

import { isError, messageOf } from "./codec.js";
import { requireRun } from "./current.js";
import { LedgerError } from "./errors.js";
import { isPlainObject } from "./json.js";
import { checkedOnHold, type OnHold, performModelCall, textOf, withNotice } from "./model-call.js";

/** What to send the model as its call's result. */
export interface ToolResult {
  text: string;
  isError: boolean;
}

const failure = (text: string): ToolResult => ({ text, isError: true });

/** A model's tools by name. A hold throws `Held`; with `onHold: "tell"` it is the result, and `ledger.tools()` are answered too. */
export class Toolbox {
  readonly #tools: Map<string, (args: never) => unknown>;
  readonly #onHold: OnHold;

  constructor(tools: Record<string, (args: never) => unknown>, options: { onHold?: OnHold } = {}) {
    this.#tools = new Map(Object.entries(tools));
    this.#onHold = checkedOnHold(options.onHold);
  }

  /** Makes one call of a reply that a `model` function gave. `args` may be JSON text. */
  async call(name: string, args: unknown, callId: string): Promise<ToolResult> {
    const tool = this.#tools.get(name);
    if (!tool && !(await this.#isLedgerTool(name))) {
      return failure(`there is no tool ${name}; the tools are: ${[...this.#tools.keys()].join(", ")}`);
    }
    let parsed: unknown;
    try {
      parsed = typeof args === "string" ? JSON.parse(args || "{}") : args;
    } catch (error) {
      return failure(`the arguments are not valid JSON: ${messageOf(error)}`);
    }
    if (!isPlainObject(parsed)) return failure("the arguments must be a JSON object");
    return performModelCall<ToolResult>({
      tool: name,
      args: parsed,
      callId,
      onHold: this.#onHold,
      async execute(execution) {
        try {
          return { text: textOf((await tool?.(parsed as never)) ?? ""), isError: false };
        } catch (error) {
          if (error instanceof LedgerError) throw error;
          execution.sawError(error);
          return failure(isError(error) ? `${error.name}: ${error.message}` : messageOf(error));
        }
      },
      stored: (result) => result.text,
      failureIn: (result) => (result.isError ? result.text : undefined),
      replayed: (value, notice) => ({ text: notice ? withNotice(notice, value) : textOf(value ?? ""), isError: false }),
      replayedFailure: (shown) => failure(textOf(shown)),
      notRun: failure,
    });
  }

  async #isLedgerTool(name: string): Promise<boolean> {
    if (this.#onHold !== "tell") return false;
    return (await requireRun(`${name} was called`).ledger.tools()).some((tool) => tool.name === name);
  }
}
