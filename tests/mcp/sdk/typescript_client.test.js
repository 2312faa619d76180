// The official TypeScript client, through the proxy.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { connect, EVERYTHING, FILESYSTEM, MAIL } from "./connect.js";

function project(t) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "ledger-mcp-"));
  fs.mkdirSync(path.join(folder, ".ledger"));
  process.chdir(folder);
  t.after(() => {
    process.chdir(os.tmpdir());
    fs.rmSync(folder, { recursive: true, maxRetries: 5 });
  });
}

async function session(server, work) {
  const client = await connect(server);
  try {
    return await work(client);
  } finally {
    await client.close();
  }
}

async function until(condition) {
  for (const deadline = Date.now() + 60_000; !condition(); await sleep(20)) {
    assert.ok(Date.now() < deadline, `never held: ${condition}`);
  }
}

const ledger = (...args) => JSON.parse(execFileSync("ledger", [...args, "--format", "json"]));
const recorded = (field) => ledger("query").calls.map((call) => call[field]);
const text = (result) => result.content.map((block) => block.text).join("\n");

test("the filesystem server's annotations give the effects, and a move is replayed", async (t) => {
  project(t);
  const move = { name: "move_file", arguments: { source: "a", destination: "b" } };
  const first = await session(FILESYSTEM, async (client) => {
    await client.callTool({ name: "write_file", arguments: { path: "a", content: "1" } });
    await client.callTool({ name: "read_text_file", arguments: { path: "a" } });
    return client.callTool(move);
  });
  assert.deepEqual(recorded("effect"), ["idempotent", "read", "write"]);
  const replay = await session(FILESYSTEM, (client) => client.callTool(move));
  assert.ok(!replay.isError);
  assert.match(text(replay), /^replay:/);
  assert.deepEqual(replay.structuredContent, first.structuredContent);
});

test("a write that times out and is retried runs once, though the SDK drops cancelled answers", async (t) => {
  project(t);
  fs.writeFileSync("ledger.toml", '[[rule]]\ntool = "trigger-*"\neffect = "write"\n');
  const slow = { name: "trigger-long-running-operation", arguments: { duration: 2, steps: 4 } };
  const result = await session(EVERYTHING, async (client) => {
    await assert.rejects(client.callTool(slow, undefined, { timeout: 300 }), /timed out/);
    return client.callTool(slow);
  });
  assert.match(text(result), /^replay:.*\n.*completed/);
  assert.deepEqual([recorded("status"), recorded("attempt")], [["succeeded"], [1]]);
});

test("a task is recorded by its result, and replayed as a task", async (t) => {
  project(t);
  const research = async (client) => {
    const call = { name: "simulate-research-query", arguments: { topic: "ledgers" } };
    for await (const message of client.experimental.tasks.callToolStream(call, undefined, { task: { ttl: 60_000 } })) {
      assert.ifError(message.error);
      if (message.type === "result") return text(message.result);
    }
  };
  const report = await session(EVERYTHING, research);
  assert.deepEqual(recorded("result").map(text), [report]);
  const replay = await session(EVERYTHING, research);
  assert.ok(replay.startsWith("replay:") && replay.endsWith(report), replay);
});

test("a client that is killed mid-call gets the result after its restart", async (t) => {
  project(t);
  fs.writeFileSync("gate", "");
  const send = { name: "send", arguments: { to: "ana" } };
  const script = `import { connect, MAIL } from "${new URL("connect.js", import.meta.url)}";
    await (await connect(MAIL)).callTool(${JSON.stringify(send)});`;
  const doomed = spawn(process.execPath, ["--input-type=module", "-e", script], { stdio: "ignore" });
  t.after(() => doomed.kill("SIGKILL"));
  await until(() => fs.existsSync("outbox"));
  doomed.kill("SIGKILL");
  await once(doomed, "exit");
  await until(() => ledger("status", "work").status === "crashed");
  const result = await session(MAIL, async (client) => {
    const retry = client.callTool(send);
    assert.match(text(await client.callTool({ name: "ledger_packet" })), /Wait for `send`/);
    fs.rmSync("gate");
    return retry;
  });
  assert.equal(result.structuredContent.number, 1);
  assert.equal(fs.readFileSync("outbox", "utf8"), "ana\n");
});
