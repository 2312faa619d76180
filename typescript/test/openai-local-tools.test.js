import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Agent, applyPatchTool, Runner, shellTool, Usage } from "@openai/agents";
import { Held, Ledger } from "tool-ledger";
import { withLedger } from "tool-ledger/openai-agents";
import { folderFor, ledgerFor, linesOf, program, thrownBy } from "./support.js";

/** Each has its tool, and the model's item for a name. `act` says whether the reply came. */
const kinds = {
  shell: {
    tool: (act) =>
      shellTool({
        shell: {
          async run({ commands: [line] }) {
            const outcome = act(line.split(" ")[1]) ? { type: "exit", exitCode: 0 } : { type: "timeout" };
            return { output: [{ stdout: "sent", stderr: "", outcome }] };
          },
        },
      }),
    item: (name) => ({ type: "shell_call", action: { commands: [`mail ${name}`] } }),
  },
  patch: {
    tool: (act) =>
      applyPatchTool({
        editor: {
          async updateFile({ path }) {
            if (!act(path)) throw new DOMException("no reply", "TimeoutError");
            return { output: "sent" };
          },
        },
      }),
    item: (path) => ({ type: "apply_patch_call", operation: { type: "update_file", path, diff: "+a" } }),
  },
};

for (const [kind, { tool, item }] of Object.entries(kinds)) {
  test(`a resume repeats no ${kind} call, and pauses for one in doubt`, async (t) => {
    const ledger = ledgerFor(t);
    const done = [];
    let shown;
    function attempt(...names) {
      const model = {
        async getResponse({ input }) {
          shown = JSON.stringify(input);
          const name = names.shift();
          if (name === "stop") throw new Error("the provider is down");
          const output = name
            ? { ...item(name), callId: crypto.randomUUID() }
            : { type: "message", role: "assistant", content: [{ type: "output_text", text: "done" }] };
          return { output: [{ ...output, status: "completed" }], usage: new Usage() };
        },
      };
      const agent = new Agent({ name: "worker", model, tools: [tool((name) => done.push(name) && name !== "bo")] });
      return ledger.run("job", () => withLedger(new Runner({ tracingDisabled: true })).run(agent, "go"));
    }
    await thrownBy(attempt("ana", "bo", "stop"));
    const held = await thrownBy(attempt());
    assert.ok(held instanceof Held, held);
    await ledger.resolve(held.idempotencyKey, "adopt", "it arrived", { result: "found" });
    await attempt("cy");
    assert.deepEqual(done, ["ana", "bo", "cy"]);
    assert.match(shown, /sent.*found.*sent/);
    assert.doesNotMatch(shown, /may or may not/);
  });
}

function computerFor(t) {
  const folder = folderFor(t);
  mkdirSync(join(folder, ".ledger"));
  return {
    folder,
    effects: () => linesOf(folder).join(" "),
    /** Runs the agent to that end, and returns the end of each request that reached the model. */
    async attempt(end, replies = [], options = {}) {
      const PLAN = JSON.stringify({ replies, ...options });
      const { code, stdout, stderr } = await program("computer.js", folder, { PLAN });
      assert.equal(code, end, stderr);
      assert.doesNotMatch(stderr, /are not recorded/);
      return stdout.split("\n").slice(0, -1);
    },
    async decide(status, action) {
      const ledger = new Ledger({ home: join(folder, ".ledger") });
      const [call] = await ledger.query({ job: "job", status });
      await ledger.resolve(call.idempotency_key, action, "looked at the screen");
      await ledger.close();
    },
  };
}

for (const stream of [false, true]) {
  test(`a resume repeats no click, and goes on from the present screen (stream: ${stream})`, async (t) => {
    const { attempt, effects, folder } = computerFor(t);
    await attempt("SIGKILL", ["screenshot", "click type", "click", "click"], { kill: "model", stream });
    const [first, second] = await attempt("SIGKILL", ["click"], { kill: "model", stream });
    assert.match(first, /,now-.*resumed/);
    assert.match(second, /,now-(?!.*ledger)/);
    assert.equal((await attempt(0, ["keypress"], { stream })).length, 2);
    assert.equal(effects(), "click type click click click keypress");
    assert.deepEqual(linesOf(folder, "disposed"), stream ? ["true"] : []);
  });
}

test("a computer call that was cut off is held, with those after it", async (t) => {
  const { attempt, effects, decide } = computerFor(t);
  await attempt("SIGKILL", ["click type, keypress"], { kill: "type" });
  assert.deepEqual([await attempt(75), effects()], [[], "click type"]);
  await decide("in_doubt", "adopt");
  await attempt("SIGKILL", ["click"], { kill: "model" });
  assert.match((await attempt(0))[0], /,now-/);
  assert.equal(effects(), "click type keypress click");
});

test("a kill while the computer looks holds nothing", async (t) => {
  const { attempt, effects } = computerFor(t);
  await attempt("SIGKILL", ["click"], { kill: "screenshot" });
  await attempt("SIGKILL", ["wait screenshot"], { kill: "wait" });
  assert.match((await attempt(0))[0], /,now-/);
  assert.equal(effects(), "click wait wait");
});

test("an error or an abort ends a call's actions, and does not excuse those before it", async (t) => {
  for (const options of [{ fail: "keypress" }, { abort: "keypress" }]) {
    const { attempt, effects } = computerFor(t);
    await attempt(1, ["click keypress type"], options);
    await attempt(75);
    assert.equal(effects(), "click keypress");
  }
});

test("a model that asks anew is told of each action that is not made", async (t) => {
  const { attempt, effects } = computerFor(t);
  await attempt("SIGKILL", ["click", "type", "wait"], { kill: "wait" });
  const [, replayed, warned, made] = await attempt(0, ["click", "keypress", "keypress"], { prompt: "go on" });
  assert.match(replayed, /,now-.*replay: /);
  assert.match(warned, /,now-.*held by the ledger/);
  assert.doesNotMatch(made, /ledger/);
  assert.equal(effects(), "click type wait keypress");
});

test("a model is told of a hold or a denial beside the screenshot", async (t) => {
  const { attempt, effects, decide, folder } = computerFor(t);
  writeFileSync(join(folder, "ledger.toml"), '[[rule]]\ntool = "computer"\napproval = true');
  const [, looked, held] = await attempt("SIGKILL", ["wait", "click"], { kill: "model", onHold: "tell" });
  assert.doesNotMatch(looked, /ledger/);
  assert.match(held, /held by the ledger/);
  await decide("awaiting_approval", "deny");
  assert.match((await attempt(0, [], { onHold: "tell" }))[0], /denied/);
  assert.equal(effects(), "wait");
});
