/** One `ledger rpc` process, shared by all of a `Ledger`'s runs. */

import { type ChildProcess, spawn } from "node:child_process";
import { createRequire } from "node:module";
import type { Socket } from "node:net";
import { LedgerError } from "./errors.js";
import { parse } from "./json.js";
import { errorOf, type Fault, PROTOCOL, type Transport, withMembers } from "./transport.js";
import { orAbort } from "./waiting.js";

type Variables = Record<string, string | undefined>;

interface Waiter {
  resolve(result: never): void;
  reject(error: Error): void;
}

/** The copy that was installed with this package. `PATH` may hold another program named `ledger`. */
export function findBinary(variables: Variables): string {
  if (variables.LEDGER_BIN) return variables.LEDGER_BIN;
  const name = `tool-ledger-${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/ledger`);
  } catch {
    const hint = `install ${name}, set LEDGER_BIN to the path of \`ledger\`, or reach a service with new Ledger({ url })`;
    throw new LedgerError("unavailable", "the `ledger` binary was not installed with this package", hint);
  }
}

export function startSidecar(folder: string, variables: Variables): Transport {
  return new Sidecar(folder, variables);
}

class Sidecar implements Transport {
  readonly needsLeases = false;
  readonly #process: ChildProcess;
  readonly #input: Socket;
  readonly #output: Socket;
  readonly #exited: Promise<void>;
  readonly #waiting = new Map<number, Waiter>();
  #ending: string | undefined;
  #lastId = 0;
  #unsent = "";
  #unread = "";

  constructor(folder: string, variables: Variables) {
    const binary = findBinary(variables);
    // It must outlive Ctrl-C and systemd's SIGTERM to record how the program ends. It exits when its input closes.
    this.#process = spawn("/bin/sh", ["-c", 'trap "" TERM; exec "$0" rpc', binary], {
      cwd: folder,
      env: variables,
      stdio: ["pipe", "pipe", "inherit"],
      detached: true,
    });
    this.#exited = new Promise((resolve) => {
      const end = (how: string) => {
        this.#ending = `\`${binary} rpc\` ${how}`;
        for (const waiter of this.#waiting.values()) waiter.reject(this.#endError());
        this.#waiting.clear();
        resolve();
      };
      this.#process.once("error", (error) => end(`could not be started: ${error.message}`));
      this.#process.once("close", (code, signal) => end(`has ended with ${signal ?? `exit code ${code}`}`));
    });
    this.#input = this.#process.stdin as Socket;
    this.#output = this.#process.stdout as Socket;
    // A broken pipe is reported when the process closes.
    this.#input.on("error", () => {}).unref();
    this.#output.setEncoding("utf8").on("data", (text: string) => this.#read(text));
    this.#keepAlive(false);
  }

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  send<T>(method: string, params: string, signal?: AbortSignal): Promise<T> {
    if (this.hasEnded) return Promise.reject(this.#endError());
    const id = ++this.#lastId;
    const body = method === "run.start" ? withMembers(params, `"protocol":${PROTOCOL}`) : params;
    // Requests that are written together share a commit.
    if (!this.#unsent) process.nextTick(() => this.#flush());
    this.#unsent += `{"jsonrpc":"2.0","id":${id},"method":${JSON.stringify(method)},"params":${body}}\n`;
    if (this.#waiting.size === 0) this.#keepAlive(true);
    const answer = new Promise<T>((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
    return signal ? orAbort(answer, signal).finally(() => this.#take(id)) : answer;
  }

  close(): Promise<void> {
    this.#flush();
    this.#ending ??= "the ledger was closed";
    this.#keepAlive(true);
    this.#input.end();
    return this.#exited;
  }

  #endError(): LedgerError {
    return new LedgerError("unavailable", `${this.#ending}`, "its runs count as crashed; a new run starts a new one");
  }

  /** An idle sidecar must not keep the program from exiting. */
  #keepAlive(isNeeded: boolean): void {
    for (const handle of [this.#process, this.#output]) {
      if (isNeeded || this.hasEnded) handle.ref();
      else handle.unref();
    }
  }

  #flush(): void {
    if (this.#unsent) this.#input.write(this.#unsent);
    this.#unsent = "";
  }

  #take(id: number): Waiter | undefined {
    const waiter = this.#waiting.get(id);
    if (this.#waiting.delete(id) && this.#waiting.size === 0) this.#keepAlive(false);
    return waiter;
  }

  #read(text: string): void {
    let start = 0;
    for (let end = text.indexOf("\n"); end >= 0; end = text.indexOf("\n", start)) {
      this.#answer(this.#unread + text.slice(start, end));
      this.#unread = "";
      start = end + 1;
    }
    this.#unread += text.slice(start);
  }

  #answer(line: string): void {
    if (!line.startsWith('{"jsonrpc"')) {
      // Whatever this program is, no answer will come from it.
      this.#process.kill("SIGKILL");
      return;
    }
    const answer = parse(line) as { id: number; result: never; error?: { data: Fault } };
    const waiter = this.#take(answer.id);
    if (answer.error) waiter?.reject(errorOf(answer.error.data));
    else waiter?.resolve(answer.result);
  }
}
