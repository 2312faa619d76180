/** One request to a model: it gets the recorded reply, or its reply is recorded. */

import { decode, encode, encodeOrThrow, messageOf } from "./codec.js";
import { findRun } from "./current.js";
import { printNotice } from "./errors.js";
import { isObject, isPlainObject, stringify, validText } from "./json.js";
import { allRules } from "./rules.js";
import type { RunState } from "./run-state.js";
import { scopes } from "./scope.js";
import { MAX_VALUE_CHARS } from "./transport.js";
import { readUsage, type Usage } from "./usage.js";

/** Returns dollars, for a provider that states no cost. */
export type Cost = (usage: Usage) => number | undefined;

/** In a stored reply: the chunks, and the kind of stream that gave them. */
const CHUNKS = "$chunks";
const KIND = "$kind";
const MAX_NAME_CHARS = 160;

interface ModelBegun {
  recorded: { reply_key: string; reply: unknown } | null;
  ticket: unknown;
}

/** For an adapter. Outside a run its model works as it would without the ledger, and only its tools refuse. */
export function runToRecordIn(): RunState | undefined {
  return scopes.getStore()?.isAsking ? undefined : findRun();
}

/** A request as plain JSON, in the shape of its messages. The core decides which requests are the same. */
function requestJson(name: string, request: unknown, isStrict: boolean): string {
  const plain = (value: unknown): unknown => {
    if (typeof value === "function") return value.name;
    if (!isObject(value)) return value;
    if (Array.isArray(value)) return value.map(plain);
    if (value instanceof AbortSignal) return undefined;
    if (isPlainObject(value)) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, plain(item)]));
    if (isStrict) return value;
    try {
      encode(value, "identity");
      return value;
    } catch {
      return (value as object).constructor?.name;
    }
  };
  return encodeOrThrow(`the request of ${name}`, plain(request), "identity");
}

export class Exchange {
  /** The first part of the origin of each tool call in the reply. Empty until the reply is known. */
  replyKey = "";
  readonly #run: RunState;
  readonly #name: string;
  readonly #cost: Cost | undefined;
  #ticket: unknown;

  constructor(run: RunState, name: string, cost: Cost | undefined) {
    this.#run = run;
    this.#name = validText(name, MAX_NAME_CHARS);
    this.#cost = cost;
  }

  /**
   * The recorded reply, if there is one. Otherwise `ask`, then `record`.
   * `isStrict` is for a request that the user has put together, and so can mend; else an odd object counts by its class.
   */
  async begin(request: unknown, isStrict = false): Promise<[unknown] | undefined> {
    this.#run.signal?.throwIfAborted();
    const encoded = { request: requestJson(this.#name, request, isStrict) };
    const { recorded, ticket } = await this.#run.send<ModelBegun>("model.begin", { name: this.#name }, encoded);
    this.#ticket = ticket;
    if (!recorded) return undefined;
    try {
      const reply = decode(recorded.reply);
      this.#remember(recorded.reply_key, stringify(recorded.reply));
      return [reply];
    } catch (cause) {
      printNotice(`${this.#name} is asked again, since its recorded reply cannot be given back: ${messageOf(cause)}`);
      return undefined;
    }
  }

  /** Runs the code that talks to the model. */
  ask<T>(body: () => T): T {
    return scopes.run({ ...scopes.getStore(), run: this.#run, isAsking: true }, body);
  }

  record(reply: unknown, usage = readUsage([reply])): Promise<void> {
    return this.#finish(this.#storedForm(reply), usage);
  }

  /**
   * Hands a stream on as it comes. A caller may act on a chunk for which `isDecisive` holds, so the rest is read
   * and recorded first. A stream that is broken off or that `hasFailed` is not recorded.
   */
  async *recordStream<C>(
    source: AsyncIterable<C>,
    kind: "async" | "readable",
    isDecisive: (chunk: C) => boolean,
    { stored = (chunk: C): unknown => chunk, hasFailed = (_: C): boolean => false } = {},
  ): AsyncGenerator<C> {
    const iterator = source[Symbol.asyncIterator]();
    const chunks: C[] = [];
    const forms: string[] = [];
    let isStorable = true;
    let handedOn = 0;
    let isHolding = false;
    try {
      for (;;) {
        const next = await this.ask(() => iterator.next());
        if (next.done) break;
        chunks.push(next.value);
        // At once, since an SDK or the caller may go on to change the chunk.
        const form: string | undefined = isStorable ? this.#storedForm(stored(next.value)) : undefined;
        isStorable = form !== undefined && !hasFailed(next.value);
        if (form !== undefined) forms.push(form);
        isHolding ||= isDecisive(next.value);
        if (!isHolding) yield chunks[handedOn++] as C;
      }
    } finally {
      await iterator.return?.();
    }
    await this.#finish(isStorable ? `{"${CHUNKS}":[${forms}],"${KIND}":"${kind}"}` : undefined, readUsage(chunks));
    yield* chunks.slice(handedOn);
  }

  #storedForm(reply: unknown): string | undefined {
    try {
      return encode(reply);
    } catch (cause) {
      printNotice(`the reply of ${this.#name} cannot be stored, so a resume asks again: ${messageOf(cause)}`);
      return undefined;
    }
  }

  /** With no `stored` form, only the usage counts. */
  async #finish(stored: string | undefined, usage: Usage): Promise<void> {
    let cost = usage.costUsd;
    try {
      const priced = this.#cost?.(usage);
      if (priced !== undefined && !(Number.isFinite(priced) && priced >= 0)) {
        throw new TypeError(`the cost function of ${this.#name} returned ${priced}, which is no price`);
      }
      cost = priced ?? cost;
    } finally {
      // A faulty cost function must not lose a reply that has been paid for.
      const plain = {
        ticket: this.#ticket,
        model: usage.model && validText(usage.model, MAX_NAME_CHARS),
        usage: { input_tokens: usage.inputTokens, output_tokens: usage.outputTokens },
        cost_usd: cost,
      };
      const rules = stringify(allRules().filter((rule) => rule.secret_fields));
      const reply = stored !== undefined && stored.length < MAX_VALUE_CHARS ? stored : undefined;
      const { reply_key } = await this.#run.send<{ reply_key: string }>("model.finish", plain, { rules, reply });
      this.#remember(reply_key, stored ?? "");
    }
  }

  #remember(key: string, json: string): void {
    this.replyKey = key;
    this.#run.rememberReply(key, json);
  }
}

/** The chunks of a recorded stream, and its kind. */
export function streamIn(reply: unknown): { chunks: unknown[]; kind: unknown } | undefined {
  return isObject(reply) && Array.isArray(reply[CHUNKS]) ? { chunks: reply[CHUNKS], kind: reply[KIND] } : undefined;
}

export async function* replayStream<C>(chunks: C[]): AsyncGenerator<C> {
  yield* chunks;
}

export function readableFrom<C>(chunks: AsyncGenerator<C>): ReadableStream<C> {
  return new ReadableStream({
    async pull(controller) {
      const next = await chunks.next();
      if (next.done) controller.close();
      else controller.enqueue(next.value);
    },
    async cancel() {
      await chunks.return(undefined);
    },
  });
}
