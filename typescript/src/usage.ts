/** Reads tokens and cost from a model's reply, wherever the usual SDKs and frameworks keep them. */

import { isObject } from "./json.js";

const INPUT = ["input_tokens", "prompt_tokens", "inputTokens", "promptTokenCount"];
const OUTPUT = ["output_tokens", "completion_tokens", "outputTokens", "candidatesTokenCount"];
/** Anthropic counts these beside `input_tokens`. The others count them within. */
const CACHED_INPUT = ["cache_read_input_tokens", "cache_creation_input_tokens"];

/** What a `cost` function is given. */
export interface Usage {
  model: string | undefined;
  inputTokens: number;
  outputTokens: number;
  /** The cost that the reply states. */
  costUsd: number | undefined;
}

/** The first of those that it has. */
export function member(value: unknown, ...names: string[]): unknown {
  return isObject(value) ? names.map((name) => value[name]).find((found) => found != null) : undefined;
}

function amount(value: unknown, ...names: string[]): number | undefined {
  const found = member(value, ...names);
  const total = isObject(found) ? found.total : found;
  return typeof total === "number" && Number.isFinite(total) && total >= 0 ? total : undefined;
}

/** `parts` are the reply alone, or a stream's chunks, which give running totals. */
export function readUsage(parts: unknown[]): Usage {
  const found: Usage = { model: undefined, inputTokens: 0, outputTokens: 0, costUsd: undefined };
  for (const part of parts) {
    // A stream's events carry the message or the response.
    for (const body of [part, member(part, "message", "response", "response_metadata")]) {
      const name = member(body, "model", "modelId", "model_name", "modelVersion");
      if (typeof name === "string" && name) found.model = name;
      const usage = member(body, "usage", "usage_metadata", "usageMetadata");
      const read = CACHED_INPUT.reduce((sum, name) => sum + (amount(usage, name) ?? 0), amount(usage, ...INPUT) ?? 0);
      found.inputTokens = Math.max(found.inputTokens, Math.round(read));
      found.outputTokens = Math.max(found.outputTokens, Math.round(amount(usage, ...OUTPUT) ?? 0));
      found.costUsd = amount(usage, "cost_usd", "cost", "total_cost") ?? found.costUsd;
    }
  }
  return found;
}
