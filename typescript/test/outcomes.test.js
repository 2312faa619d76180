import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";
import { promisify } from "node:util";
import { NoEffect, Toolbox, tool } from "tool-ledger";
import { ledgerFor, ROOT, thrownBy, unfinished } from "./support.js";

const judged = (call) => (call.unproven ? "unproven" : call.status);

/** A function sends no JSON-RPC code of its own, is not local, and always starts. */
const MEMBERS = ["no_effect", "cancelled", "signal", "classes", "http_status", "text", "exit_code"];
const rows = JSON.parse(readFileSync(`${ROOT}/tests/outcomes.json`, "utf8")).filter(({ observed }) =>
  Object.keys(observed).every((member) => MEMBERS.includes(member)),
);

function bringAbout(observed, controller) {
  if (observed.cancelled) return controller.abort();
  if (observed.signal) execFileSync("sh", ["-c", `kill -${observed.signal} $$`]);
  if (observed.exit_code) {
    execFileSync("sh", ["-c", 'echo "$1" >&2; exit $0', observed.exit_code, observed.text ?? ""], { stdio: "pipe" });
  }
  const [name] = observed.classes ?? [];
  const kind = observed.no_effect ? NoEffect : name ? { [name]: class extends Error {} }[name] : Error;
  throw Object.assign(new kind(observed.text), { status: observed.http_status });
}

test("the shared table of outcomes", async (t) => {
  const ledger = ledgerFor(t);
  assert.ok(rows.length >= 25);
  for (const [number, row] of rows.entries()) {
    for (const effect of ["write", "once"]) {
      const name = `tool_${number}_${effect}`;
      const controller = new AbortController();
      const act = tool(name, () => bringAbout(row.observed, controller), { effect, noEffect: row.no_effect });
      await unfinished(ledger, name, () => thrownBy(act({ signal: controller.signal })));
      // The command's plain exit is only one step of a function, which may have acted before.
      const isStep = row.observed.exit_code && !row.no_effect && row[effect] === "failed";
      const [call] = await ledger.query({ job: name });
      assert.equal(judged(call), isStep ? "unproven" : row[effect], `${row.name}, for a ${effect} call`);
    }
  }
});

test("real errors, after a provider has acted", async (t) => {
  const server = createServer((request) => request.url === "/drop" && request.socket.destroy()).listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  const http = (status) => Object.assign(new Error("refused"), { response: { status } });
  const declined = tool("declined", () => Promise.reject(new NoEffect("no")));
  const cases = {
    "a lost connection": ["in_doubt", () => fetch(`${url}/drop`)],
    "a timeout": ["in_doubt", () => fetch(url, { signal: AbortSignal.timeout(30) })],
    "a killed command": ["in_doubt", () => promisify(execFile)("sleep", ["5"], { timeout: 20 })],
    "a wrapped 402": ["failed", () => Promise.reject(new Error("could not pay", { cause: http(402) }))],
    "a 402 after a 503": ["in_doubt", () => Promise.reject(new AggregateError([http(503), http(402)]))],
    "a 402 beside a timeout": [
      "in_doubt",
      () => Promise.reject(Object.assign(http(402), { errors: [{ code: "ETIMEDOUT" }] })),
    ],
    "the NoEffect of an inner tool": ["unproven", () => declined()],
  };
  const ledger = ledgerFor(t);
  for (const [index, [name, [expected, act]]] of Object.entries(cases).entries()) {
    await unfinished(ledger, `job-${index}`, () => thrownBy(tool("act", act)()));
    assert.equal(judged((await ledger.query({ job: `job-${index}`, tool: "act" }))[0]), expected, name);
  }
});

test("a retry loop around a wrapped tool asks the ledger each time, under a dispatcher too", async (t) => {
  const ledger = ledgerFor(t);
  for (const [error, executions, text] of [
    [new NoEffect("busy"), 2, /^sent$/],
    [new Error("odd"), 1, /^held by the ledger \(in_doubt\)/],
  ]) {
    let executed = 0;
    const send = tool("send", () => (++executed === 1 ? Promise.reject(error) : "sent"));
    const toolbox = new Toolbox({ send: (args) => send(args).catch(() => send(args)) }, { onHold: "tell" });
    const result = await unfinished(ledger, error.message, () => toolbox.call("send", { to: "ana" }, "call_1"));
    assert.match(result.text, text);
    assert.equal(executed, executions);
  }
});
