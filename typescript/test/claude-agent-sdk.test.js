import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { globSync, mkdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { BINARY, command, folderFor, linesOf, programPath } from "./support.js";

/** The events of a streamed reply that makes the call, or else ends the turn. */
function* reply(call) {
  const message = { id: `msg_${crypto.randomUUID()}`, type: "message", role: "assistant", model: "m", content: [] };
  yield { type: "message_start", message: { ...message, usage: { input_tokens: 10, output_tokens: 1 } } };
  const [block, delta] = call
    ? [
        { type: "tool_use", id: `toolu_${crypto.randomUUID()}`, name: call[0], input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify(call[1]) },
      ]
    : [
        { type: "text", text: "" },
        { type: "text_delta", text: "done" },
      ];
  yield { type: "content_block_start", index: 0, content_block: block };
  yield { type: "content_block_delta", index: 0, delta };
  yield { type: "content_block_stop", index: 0 };
  yield { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage: { output_tokens: 1 } };
  yield { type: "message_stop" };
}

async function until(what, condition) {
  for (const deadline = Date.now() + 90_000; !(await condition()); await sleep(50)) {
    assert.ok(Date.now() < deadline, `timed out waiting for ${what}`);
  }
}

test("the Claude Agent SDK, killed in a write, is held by the hooks when it resumes", async (t) => {
  const pay = ["mcp__bank__pay", { to: "bo" }];
  const steps = [["Bash", { command: "echo mailed | tee -a effects" }], pay, pay];
  const sent = [];
  const model = createServer(async (request, response) => {
    if (request.url.split("?")[0] !== "/v1/messages") return response.writeHead(404).end();
    const { tools, messages } = await json(request);
    const isAgent = tools?.length > 0;
    if (isAgent) sent.push(JSON.stringify(messages));
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of reply(isAgent && steps.shift()))
      response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    response.end();
  }).listen(0, "127.0.0.1");
  t.after(() => model.close().closeAllConnections());
  await once(model, "listening");

  const home = folderFor(t);
  const project = join(home, "project");
  mkdirSync(join(project, ".ledger"), { recursive: true });
  const env = {
    PATH: `${dirname(process.execPath)}:/usr/bin:/bin`,
    HOME: home,
    TMPDIR: home,
    SHELL: "/bin/bash",
    ANTHROPIC_BASE_URL: `http://127.0.0.1:${model.address().port}`,
    ANTHROPIC_API_KEY: "dummy",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
  };
  const ledger = async (...args) => (await command(BINARY, args, project, env)).stdout;
  const jobOf = async () => JSON.parse(await ledger("status", "--format", "json")).jobs[0];
  await ledger("hook", "install", "claude");

  const agent = spawn(process.execPath, [programPath("claude.js")], {
    cwd: project,
    env,
    detached: true,
    stdio: ["ignore", "ignore", "inherit"],
  });
  try {
    await until("the payment", () => agent.exitCode !== null || linesOf(project).includes("paid bo"));
    assert.equal(agent.exitCode, null);
    // It writes its transcript a little later, and without one there is nothing to resume.
    const transcripts = () => globSync(`${home}/.claude/projects/*/*.jsonl`).map((path) => readFileSync(path, "utf8"));
    await until("the transcript", () => transcripts().some((text) => text.includes('"name":"mcp__bank__pay"')));
  } finally {
    if (agent.exitCode === null) process.kill(-agent.pid, "SIGKILL");
  }
  await until("the crash", async () => (await jobOf()).status === "crashed");

  const session = (await jobOf()).job.replace("claude-", "");
  const { stdout, stderr } = await command(process.execPath, [programPath("claude.js")], project, {
    ...env,
    SESSION: session,
  });
  assert.equal(stdout, "success\n", stderr);
  assert.match(sent[2], /# Resume packet/);
  assert.deepEqual(
    [sent[2], sent[3]].map((text) => text.includes("may or may not have taken effect")),
    [false, true],
  );
  assert.deepEqual(linesOf(project), ["mailed", "paid bo"]);
});
