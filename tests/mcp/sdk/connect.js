import { fileURLToPath } from "node:url";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));
const reference = (name) => beside(`node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);

export const FILESYSTEM = ["node", reference("filesystem"), "."];
export const EVERYTHING = ["node", reference("everything"), "stdio"];
export const MAIL = ["python", beside("mail_server.py")];

/** A client that has listed the tools, so that it checks results against their output schemas. */
export async function connect(server) {
  const client = new Client({ name: "test", version: "1" }, { capabilities: { tasks: {} } });
  await client.connect(new StdioClientTransport({ command: "ledger", args: ["mcp", "--job", "work", "--", ...server] }));
  await client.listTools();
  return client;
}
