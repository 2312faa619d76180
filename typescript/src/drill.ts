/** `ledger drill`, for a user's own tests. */

import { AssertionError } from "node:assert";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { LedgerError } from "./errors.js";
import { textOf } from "./model-call.js";
import { findBinary } from "./sidecar.js";

type Effects = string | Iterable<unknown>;

export interface DrillOptions {
  /** A shell line or a function that undoes all that the job did. */
  reset: string | (() => unknown);
  /** A shell line or a function that gives what the job did: text with one effect a line, or one item for each. */
  effects: string | (() => Effects | Promise<Effects>);
  sample?: number;
  seed?: number;
  /** In seconds, for one run of the job. */
  timeout?: number;
  cwd?: string;
  /** Added to this process's variables. */
  env?: Record<string, string>;
}

/** Prints what a socket sends. */
const CLIENT = 'require("node:net").connect(process.argv[1]).pipe(process.stdout)';

function asLines(effects: Effects): string {
  if (typeof effects === "string") return effects;
  if (!effects?.[Symbol.iterator]) throw new TypeError("`effects` must return text, or one item for each effect");
  return Array.from(effects, (item) => `${textOf(item).replaceAll("\n", "\\n")}\n`).join("");
}

/** Runs `ledger drill` on the command, and returns its report. The job's tools really run, many times over. */
export async function assertCrashSafe(command: readonly string[], options: DrillOptions): Promise<string> {
  if (!Array.isArray(command)) throw new TypeError('give the job as a command, such as ["node", "agent.js"]');
  const { reset, effects, cwd, env, ...numbers } = options;
  if (!reset || !effects) throw new TypeError("a drill needs both `reset` and `effects`");
  const folder = await mkdtemp(join(tmpdir(), "tool-ledger-"));
  const servers: { close(): unknown }[] = [];
  const thrown: unknown[] = [];
  let stop = () => false;

  /** A shell line that calls the function in this process. */
  async function shellLine(name: string, call: () => Promise<string>): Promise<string> {
    const path = join(folder, name);
    const server = createServer(async (socket) => {
      try {
        socket.on("error", () => {}).end(await call());
      } catch (error) {
        thrown.push(error);
        stop();
        socket.destroy();
      }
    });
    servers.push(server);
    await once(server.listen(path), "listening");
    return [process.execPath, "-e", CLIENT, path].map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");
  }

  try {
    const lines = {
      reset:
        typeof reset === "string"
          ? reset
          : await shellLine("reset", async () => Promise.resolve(reset()).then(() => "")),
      effects: typeof effects === "string" ? effects : await shellLine("effects", async () => asLines(await effects())),
    };
    const flags = Object.entries({ ...lines, ...numbers }).flatMap(([name, value]) =>
      value === undefined ? [] : [`--${name}=${value}`],
    );
    const variables = { ...process.env, ...env };
    const drill = spawn(findBinary(variables), ["drill", ...flags, "--", ...command], {
      cwd,
      env: variables,
      stdio: ["ignore", "pipe", "pipe"],
    });
    stop = () => drill.kill();
    const [report, log, [code]] = await Promise.all([text(drill.stdout), text(drill.stderr), once(drill, "close")]);
    if (thrown.length > 0) throw thrown[0];
    if (code === 0) return report;
    if (report) throw new AssertionError({ message: `the job is not crash-safe\n\n${report}` });
    throw new LedgerError("invalid_params", `the job could not be drilled\n${log}`);
  } finally {
    for (const server of servers) server.close();
    await rm(folder, { recursive: true, force: true });
  }
}
