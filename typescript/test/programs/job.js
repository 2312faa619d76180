// Three writes. `KILL` names where it kills itself, and `SERVICE` makes it use `fetch` alone.

import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { currentCall, defaultLedger, Happened, Ledger, tool } from "tool-ledger";

const { KILL, SERVICE, TOKEN, NO_PROBE, LEAKS } = process.env;
const passes = (point) => point === KILL && process.kill(process.pid, "SIGKILL");

function probe({ args }) {
  return existsSync("effects") && readFileSync("effects", "utf8").includes(args.to) && new Happened(`to ${args.to}`);
}

const send = tool(
  "send",
  ({ to }) => {
    passes(`before-tool ${to}`);
    appendFileSync("effects", `${to}\n`);
    passes(`after-tool ${to}`);
    currentCall().externalId = to;
    return `to ${to}`;
  },
  { effect: "once", probe: NO_PROBE ? undefined : probe, settleS: 0.1 },
);

const ledger = SERVICE ? new Ledger({ url: SERVICE, token: TOKEN }) : defaultLedger();
const options = { input: ["ana", "bo", "cy"], ...(SERVICE && { leaseS: 1, ifLive: "wait" }) };
await ledger.run(
  "job",
  async () => {
    if (LEAKS) appendFileSync("effects", "outside the ledger\n");
    for (const to of options.input) {
      passes(`before-intent ${to}`);
      console.log(await send({ to }));
      passes(`after-receipt ${to}`);
    }
  },
  options,
);
if (SERVICE && process.moduleLoadList.some((name) => name.includes("child_process"))) process.exit(3);
