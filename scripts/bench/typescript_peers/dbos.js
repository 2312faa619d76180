// DBOS on PostgreSQL, its only store in TypeScript, over a Unix socket and with commits synced.

import { DBOS } from "@dbos-inc/dbos-sdk";

export async function open(body, padding) {
  const step = DBOS.registerStep(body, { name: "tool" });
  async function steps(calls) {
    for (let index = 0; index < calls; index++) await step({ index, padding });
  }
  const workflow = DBOS.registerWorkflow(steps, { name: "job" });
  DBOS.setConfig({
    name: "bench",
    systemDatabaseUrl: process.env.POSTGRES,
    systemDatabasePoolSize: 32,
    runAdminServer: false,
    enableOTLP: false,
    logLevel: "error",
  });
  await DBOS.launch();
  return (name, calls) => DBOS.withNextWorkflowID(name, () => workflow(calls));
}
