// Restate's service, on the loopback port that is its argument.

import { createServer } from "node:http2";
import { createEndpointHandler, service } from "@restatedev/restate-sdk";
import { PADDING, tool } from "./workload.js";

async function job(context, { calls }) {
  for (let index = 0; index < calls; index++) await context.run("tool", () => tool({ index, padding: PADDING }));
  return {};
}

const services = [service({ name: "Bench", handlers: { job } })];
createServer(createEndpointHandler({ services, logger() {} })).listen(Number(process.argv[2]), "127.0.0.1");
