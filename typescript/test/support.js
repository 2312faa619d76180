import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { Ledger } from "tool-ledger";
import { TestLedger } from "tool-ledger/testing";

/** The checkout, for the shared table of outcomes and the Python package. */
export const ROOT = process.env.TEST_ROOT ?? fileURLToPath(new URL("../..", import.meta.url));
export const BINARY =
  process.env.LEDGER_BIN ??
  fileURLToPath(import.meta.resolve(`tool-ledger-${process.platform}-${process.arch}/ledger`));

export function ledgerFor(t) {
  const ledger = new TestLedger();
  t.after(() => ledger.close());
  return ledger;
}

export function folderFor(t) {
  const folder = mkdtempSync(join(tmpdir(), "ledger-test-"));
  t.after(() => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  return folder;
}

/** Runs a command in an environment that holds only what it is given. */
export function command(file, args, folder, variables = {}) {
  const { LEDGER_BIN } = process.env;
  const env = { PATH: `${dirname(process.execPath)}:/usr/bin:/bin`, HOME: folder, LEDGER_BIN, ...variables };
  return new Promise((resolve) => {
    execFile(file, args, { cwd: folder, env, timeout: 100_000, killSignal: "SIGABRT" }, (error, stdout, stderr) =>
      resolve({ code: error ? (error.signal ?? error.code) : 0, stdout, stderr }),
    );
  });
}

export function programPath(name) {
  return fileURLToPath(new URL(`programs/${name}`, import.meta.url));
}

export function program(name, folder, variables) {
  return command(process.execPath, [programPath(name)], folder, variables);
}

/** The lines that a program's tools have appended to a file. */
export function linesOf(folder, name = "effects") {
  const path = join(folder, name);
  return existsSync(path) ? readFileSync(path, "utf8").split("\n").slice(0, -1) : [];
}

/** Runs `fn` as a run that stops short, so that the next one resumes it. */
export function unfinished(ledger, job, fn, options) {
  return ledger.run(
    job,
    async (run) => {
      const value = await fn(run);
      await run.interrupt();
      return value;
    },
    options,
  );
}

export async function thrownBy(promise) {
  const [outcome] = await Promise.allSettled([promise]);
  if (outcome.status === "fulfilled") throw new Error(`it gave ${JSON.stringify(outcome.value)} and did not throw`);
  return outcome.reason;
}

/** A real `ledger serve` on loopback. */
export async function serviceFor(t) {
  const folder = mkdtempSync(join(tmpdir(), "ledger-test-"));
  const token = (await command(BINARY, ["token", "create", "--role", "operator"], folder)).stdout.trim();
  let server;
  const service = {
    token,
    url: "http://127.0.0.1:0",
    async start() {
      const address = service.url.replace("http://", "");
      server = spawn(BINARY, ["serve", "--listen", address], {
        cwd: folder,
        env: {},
        stdio: ["ignore", "pipe", "ignore"],
      });
      const [line] = await once(createInterface(server.stdout), "line");
      service.url = /http:\/\/[\d.:]+/.exec(line)[0];
    },
    async kill() {
      if (server.kill("SIGKILL")) await once(server, "exit");
    },
    ledger: (options) => new Ledger({ url: service.url, token, ...options }),
  };
  t.after(async () => {
    await service.kill();
    rmSync(folder, { recursive: true });
  });
  await service.start();
  return service;
}
