// An agent that mails two people at once and then a third. `KILL` names where it kills itself.

import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { currentCall, Happened, run, tool } from "tool-ledger";
import { frameworks, reworded } from "./agents.js";

const { FRAMEWORK, KILL, STREAMS } = process.env;
const passes = (point) => point === KILL && process.kill(process.pid, "SIGKILL");

const mail = tool(
  "mail",
  ({ to }) => {
    passes(`before-tool ${to}`);
    appendFileSync("effects", `${to}\n`);
    appendFileSync("keys", `${currentCall().downstreamKey}\n`);
    passes(`after-tool ${to}`);
    return `sent to ${to}`;
  },
  {
    probe: ({ args, downstreamKey }) =>
      existsSync("keys") && readFileSync("keys", "utf8").includes(downstreamKey) && new Happened(`sent to ${args.to}`),
    settleS: 0,
  },
);

function script(results) {
  passes(`in-model ${results.length}`);
  appendFileSync("asked", `${results.length}\n`);
  if (results.length === 0)
    return (Math.random() < 0.5 ? ["ana", "bo"] : ["bo", "ana"]).map((to) => reworded("mail", to));
  if (results.length === 2) return [reworded("mail", "cy")];
  console.log(results.sort().join("\n"));
  return [];
}

// The cost function runs once a reply has come, and before it is recorded. A timer runs once that has been sent.
let replies = 0;
function cost({ inputTokens }) {
  const reply = inputTokens > 0 && ++replies;
  if (KILL === `before-intent ${reply}`) {
    process.nextTick(() => setImmediate(() => passes(KILL)));
  }
  return inputTokens;
}

await run("job", () =>
  frameworks[FRAMEWORK]({ tools: { mail }, script, options: { cost }, streams: STREAMS, history: { seen: [] } }),
);
