import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { test } from "node:test";
import { assertCrashSafe } from "tool-ledger/testing";
import { folderFor, linesOf, programPath, serviceFor } from "./support.js";

function drill(t, env, options) {
  const cwd = folderFor(t);
  const reset = () => rmSync(`${cwd}/effects`, { force: true });
  return assertCrashSafe([process.execPath, programPath("job.js")], {
    cwd,
    env,
    reset,
    effects: () => linesOf(cwd),
    sample: 4,
    seed: 1,
    ...options,
  });
}

test("the drill passes a safe job, and catches a write outside the ledger", async (t) => {
  assert.match(await drill(t), /safe/i);
  await assert.rejects(drill(t, { LEAKS: "1" }, { effects: "cat effects" }), {
    name: "AssertionError",
    message: /REPEATED/,
  });
});

test("a drill leaves the service that the program names alone", async (t) => {
  const service = await serviceFor(t);
  await drill(t, { SERVICE: service.url, TOKEN: service.token }, { sample: 2 });
  assert.deepEqual(await service.ledger().query(), []);
});

test("an error in the test's own function ends the drill", async (t) => {
  await assert.rejects(drill(t, {}, { effects: () => 5 }), /must return text/);
});
