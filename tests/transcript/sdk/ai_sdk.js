// Reads model messages from stdin, checks their types, and has the SDK send them to a mock model.
// Prints how often the SDK ran the tool `send` on the way.
import { readFileSync } from "node:fs";
import { generateText, modelMessageSchema, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { z } from "zod";

const messages = JSON.parse(readFileSync(0, "utf8"));
z.array(modelMessageSchema).parse(messages);

let runs = 0;
const send = tool({ inputSchema: z.object({ to: z.string() }), needsApproval: true, execute: () => ++runs });
const model = new MockLanguageModelV3({
  doGenerate: {
    content: [{ type: "text", text: "done" }],
    finishReason: { unified: "stop" },
    usage: { inputTokens: {}, outputTokens: {} },
    warnings: [],
  },
});
await generateText({ model, messages, tools: { send } });
console.log(runs);
