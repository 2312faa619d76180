/** Wraps a function that asks a model. */

import { requireRun } from "./current.js";
import { type Cost, Exchange, readableFrom, replayStream, streamIn } from "./exchange.js";
import { isObject } from "./json.js";
import { splitArguments } from "./rules.js";
import { scopes } from "./scope.js";
import { member } from "./usage.js";

export interface ModelOptions {
  /** The default is the function's name. Two models that may get equal requests need a name each. */
  name?: string;
  cost?: Cost;
  /** Members of its argument that do not decide the reply. */
  ignoreFields?: readonly string[];
}

/** A stream comes back as its chunks, without an SDK's helper methods. */
type Reply<R> =
  R extends ReadableStream<infer C> ? ReadableStream<C> : R extends AsyncIterable<infer C> ? AsyncIterable<C> : R;

/** A caller may stop reading at this chunk and act on the reply. */
function endsReply(chunk: unknown): boolean {
  const choices = member(chunk, "choices", "candidates");
  if (Array.isArray(choices) && choices.some((choice) => member(choice, "finish_reason", "finishReason"))) return true;
  return ["message_delta", "message_stop", "response.completed", "finish"].includes(member(chunk, "type") as string);
}

/** Records the replies of `fn`, so that a resume gets the same ones and pays nothing. Its arguments are the request. */
export function model<P extends unknown[], C>(
  fn: (...args: P) => AsyncGenerator<C>,
  options?: ModelOptions,
): (...args: P) => AsyncGenerator<C>;
export function model<P extends unknown[], R>(
  fn: (...args: P) => R,
  options?: ModelOptions,
): (...args: P) => Promise<Reply<Awaited<R>>>;
export function model(
  fn: (...args: unknown[]) => unknown,
  options: ModelOptions = {},
): (...args: unknown[]) => unknown {
  if (typeof fn !== "function")
    throw new TypeError("model() takes a function, as in model((request) => client.create(request))");
  const { name = fn.name || "model", cost, ignoreFields = [], ...rest } = options;
  const [unknown] = Object.keys(rest);
  if (unknown) throw new TypeError(`model() has no option \`${unknown}\`; it has name, cost, ignoreFields`);

  async function ask(self: unknown, args: unknown[]): Promise<unknown> {
    const scope = scopes.getStore();
    if (scope?.isAsking || scope?.pretended) return fn.apply(self, args);
    const exchange = new Exchange(requireRun(`${name} was called`), name, cost);
    const request = Object.entries(splitArguments(args).named).filter(([field]) => !ignoreFields.includes(field));
    const recorded = await exchange.begin(Object.fromEntries(request), true);
    if (recorded) {
      const stream = streamIn(recorded[0]);
      if (!stream) return recorded[0];
      return stream.kind === "readable" ? readableFrom(replayStream(stream.chunks)) : replayStream(stream.chunks);
    }
    const reply = await exchange.ask(() => fn.apply(self, args));
    if (reply instanceof ReadableStream) return readableFrom(exchange.recordStream(reply, "readable", endsReply));
    if (isObject(reply) && Symbol.asyncIterator in reply) {
      return exchange.recordStream(reply as AsyncIterable<unknown>, "async", endsReply);
    }
    await exchange.record(reply);
    return reply;
  }

  // An ordinary function may return a generator too, so the answer serves both `await` and `for await`.
  return function (this: unknown, ...args) {
    const answer = ask(this, args);
    // A generator's error belongs to its first read, which may come later.
    if (fn.constructor.name === "AsyncGeneratorFunction") answer.catch(() => {});
    const stream = (async function* () {
      yield* (await answer) as AsyncIterable<unknown>;
    })();
    return Object.assign(answer, {
      [Symbol.asyncIterator]: () => stream,
      next: stream.next.bind(stream),
      return: stream.return.bind(stream),
      throw: stream.throw.bind(stream),
    });
  };
}
