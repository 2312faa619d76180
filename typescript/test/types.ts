// Compiled against the installed package, and never run.

import { Agent, Runner } from "@openai/agents";
import { tool as aiTool, generateText, stepCountIs, streamText, ToolLoopAgent } from "ai";
import { createAgent } from "langchain";
import { Happened, model, run, tool } from "tool-ledger";
import { withLedger } from "tool-ledger/ai";
import { ledgerMiddleware } from "tool-ledger/langchain";
import { withLedger as withLedgerRunner } from "tool-ledger/openai-agents";
import { z } from "zod";

const send = tool("send", async ({ to }: { to: string }, _options?: { signal?: AbortSignal }) => to.length, {
  effect: "once",
  key: ({ to }) => to,
  probe: ({ args }) => new Happened(args.to.length),
});
const ask = model(async (request: { prompt: string }) => ({ text: request.prompt }));
const stream = model(async function* (prompt: string) {
  yield prompt;
});

export const length: number = await run("job", async () => {
  for await (const chunk of stream((await ask({ prompt: "hi" })).text)) chunk.toUpperCase();
  // @ts-expect-error: the arguments keep their types.
  await send({ to: 1 });
  return send({ to: "ana" });
});

// @ts-expect-error: a probe gives the tool's own kind of result.
tool("count", () => 1, { probe: () => new Happened("one") });

const settings = { model: "provider/model", prompt: "go", stopWhen: stepCountIs(5) };
const tools = { send: aiTool({ inputSchema: z.object({ to: z.string() }), execute: ({ to }) => send({ to }) }) };
const generated = await generateText(withLedger({ ...settings, tools }));
export const outputs: number[] = generated.staticToolResults.map(({ output }) => output);
streamText(
  withLedger({ model: "provider/model", tools, messages: [{ role: "user", content: "go" }], toolChoice: "auto" }),
);
new ToolLoopAgent(withLedger({ model: "provider/model", tools }, { onHold: "tell" }));
await withLedgerRunner(new Runner()).run(new Agent({ name: "desk" }), "go");
await createAgent({ model: "provider:model", middleware: [ledgerMiddleware()] }).invoke({ messages: ["go"] });
