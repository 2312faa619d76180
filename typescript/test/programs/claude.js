// The Claude Agent SDK with a tool of its own, which never returns. It knows nothing of the ledger.

import { appendFileSync } from "node:fs";
import { createSdkMcpServer, query, tool } from "@anthropic-ai/claude-agent-sdk";
import { z } from "zod";

const pay = tool("pay", "Pays", { to: z.string() }, ({ to }) => {
  appendFileSync("effects", `paid ${to}\n`);
  return new Promise(() => {});
});
const options = {
  settingSources: ["project"],
  mcpServers: { bank: createSdkMcpServer({ name: "bank", tools: [pay], alwaysLoad: true }) },
  permissionMode: "default",
  allowedTools: ["Bash", "mcp__bank__pay"],
  resume: process.env.SESSION,
};
for await (const message of query({ prompt: "go on", options })) {
  if (message.type === "result") console.log(message.subtype);
}
