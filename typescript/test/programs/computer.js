// An agent at a computer that outlives it: the file `effects`. No screenshot and no call id comes twice.
// PLAN has the replies that the model gives when it is really asked, each as calls such as "click type, wait".
// It dies in the step `kill`. It prints what each real request ended with.

import { appendFileSync, writeSync } from "node:fs";
import { Agent, computerTool, Runner, Usage } from "@openai/agents";
import { Held, NoEffect, run } from "tool-ledger";
import { withLedger } from "tool-ledger/openai-agents";

const { replies, kill, fail, abort, stream, onHold, prompt = "go" } = JSON.parse(process.env.PLAN);
const FIELDS = { click: { x: 1, y: 2, button: "left" }, type: { text: "hi" }, keypress: { keys: ["ENTER"] } };
const controller = new AbortController();

function reach(step) {
  if (step === kill) process.kill(process.pid, "SIGKILL");
  if (step === fail) throw new NoEffect("no such key");
  if (step === abort) controller.abort();
}

const computer = {
  screenshot() {
    reach("screenshot");
    return `${process.pid}-${crypto.randomUUID()}`;
  },
};
for (const name of ["click", "doubleClick", "drag", "keypress", "move", "scroll", "type", "wait"]) {
  computer[name] = async () => {
    appendFileSync("effects", `${name}\n`);
    reach(name);
  };
}

function callOf(text) {
  const actions = text.split(" ").map((type) => ({ type, ...FIELDS[type] }));
  const given = actions.length > 1 ? { actions } : { action: actions[0] };
  return { type: "computer_call", callId: crypto.randomUUID(), status: "completed", ...given };
}

const model = {
  async getResponse({ input }) {
    const end = input.slice(input.findLastIndex(({ type }) => type === "computer_call_result"));
    writeSync(1, `${JSON.stringify(end).replaceAll(`,${process.pid}-`, ",now-")}\n`);
    if (replies.length === 0) reach("model");
    const content = [{ type: "output_text", text: "done" }];
    const done = { type: "message", role: "assistant", status: "completed", content };
    return { output: replies.shift()?.split(", ").map(callOf) ?? [done], usage: new Usage() };
  },
  async *getStreamedResponse(request) {
    yield { type: "response_done", response: { id: crypto.randomUUID(), ...(await this.getResponse(request)) } };
  },
};

const provider = {
  create: () => computer,
  dispose: (given) => appendFileSync("disposed", `${given.computer === computer}\n`),
};
const agent = new Agent({ name: "worker", model, tools: [computerTool({ computer: stream ? provider : computer })] });
try {
  await run("job", async () => {
    const runner = withLedger(new Runner({ tracingDisabled: true }), { onHold });
    await (await runner.run(agent, prompt, { stream, signal: controller.signal })).completed;
  });
} catch (error) {
  if (!(error instanceof Held)) throw error;
  process.exitCode = 75;
}
