/** Wraps a function as a recorded tool. */

import { requireRun } from "./current.js";
import { CallRequest, perform } from "./execution.js";
import { declare, splitArguments, type ToolOptions } from "./rules.js";
import { scopes } from "./scope.js";

/** Records each call of `fn` in the current run, so that a resume gets its result and does not run it again. */
export function tool<P extends unknown[], R>(
  name: string,
  fn: (...args: P) => R,
  options: ToolOptions<P, NoInfer<Awaited<R>>> = {},
): (...args: P) => Promise<Awaited<R>> {
  if (typeof name !== "string" || !name || typeof fn !== "function") {
    throw new TypeError('tool() takes a name and a function, as in tool("send", async ({ to }) => …)');
  }
  if (fn.constructor.name.endsWith("GeneratorFunction")) {
    throw new TypeError(`tool ${name} is a generator, whose work would go unrecorded; do the work before returning`);
  }
  const rule = declare(name, options as ToolOptions<unknown[]>);

  async function recorded(this: unknown, ...args: P): Promise<unknown> {
    const body = () => fn.apply(this, args);
    const scope = scopes.getStore();
    if (scope?.pretended) return body();
    if (scope?.call?.dispatchedTool === name) return scope.call.runBody(body);
    const run = requireRun(`${name} was called`);
    const { named, signals } = splitArguments(args);
    const request = new CallRequest(run, rule, args, named, { key: rule.keyFor(args), signals });
    return run.track(perform(request.begin(), body));
  }
  return Object.defineProperty(recorded, "name", { value: name }) as (...args: P) => Promise<Awaited<R>>;
}
