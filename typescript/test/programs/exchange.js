// The TypeScript half of a job that Python begins or resumes.

import assert from "node:assert/strict";
import { Happened, run, tool } from "tool-ledger";

const values = [
  null,
  2n ** 80n,
  1 / 0,
  new Date("2027-01-04T12:00:00.005Z"),
  new Set(["b", "a"]),
  new Map([[1, "one"]]),
  Uint8Array.of(255, 0),
  { text: [1.5, "é"] },
];

class Declined extends Error {}

function execute(body) {
  return (args) => {
    console.log("executed");
    return body(args);
  };
}

// Python must read `undefined` as `None`.
const echo = tool(
  "echo",
  execute(({ value }) => value ?? undefined),
  { effect: "once" },
);
const check = tool(
  "check",
  execute(() => Promise.reject(new Declined("no funds"))),
  { effect: "read" },
);
const send = tool("send", () => process.kill(process.pid, "SIGKILL"), {
  effect: "once",
  probe: ({ args }) => new Happened(args.to),
});

await run("job", async () => {
  for (const value of values) assert.deepEqual((await echo({ value })) ?? null, value);
  await check().catch((error) => console.log(error instanceof Declined && error.message));
  console.log(await send({ to: "ana" }));
});
