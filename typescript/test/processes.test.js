import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Ledger, tool } from "tool-ledger";
import { BINARY, command, folderFor, ledgerFor, linesOf, program, programPath, ROOT, serviceFor } from "./support.js";

const SENT = "to ana\nto bo\nto cy\n";

describe("a job that is killed", { concurrency: 2 }, () => {
  for (const way of ["sidecar", "fetch"]) {
    for (const point of ["before-intent", "before-tool", "after-tool", "after-receipt"]) {
      test(`${point} resumes with each write made once, by ${way}`, async (t) => {
        const folder = folderFor(t);
        const service = way === "fetch" && (await serviceFor(t));
        const variables = service ? { SERVICE: service.url, TOKEN: service.token, LEDGER_BIN: "/absent" } : {};
        assert.equal((await program("job.js", folder, { ...variables, KILL: `${point} bo` })).code, "SIGKILL");
        const { code, stdout, stderr } = await program("job.js", folder, variables);
        assert.deepEqual([code, stdout, linesOf(folder)], [0, SENT, ["ana", "bo", "cy"]], stderr);
      });
    }
  }
});

test("with no probe it is held, until the command line settles it", async (t) => {
  const folder = folderFor(t);
  await program("job.js", folder, { NO_PROBE: "1", KILL: "after-tool bo" });
  const [, key] = /ledger resolve (\w+)/.exec((await program("job.js", folder, { NO_PROBE: "1" })).stderr);
  await command(BINARY, ["resolve", key, "adopt", "--reason", "it arrived", "--result", '"to bo"'], folder);
  assert.equal((await program("job.js", folder, { NO_PROBE: "1" })).stdout, SENT);
  assert.deepEqual(linesOf(folder), ["ana", "bo", "cy"]);
});

test("a crashed job is recovered with its input", async (t) => {
  const ledger = ledgerFor(t);
  await program("job.js", ledger.folder, { LEDGER_DB: ledger.db, KILL: "after-receipt ana" });
  const send = tool("send", ({ to }) => `now ${to}`, { effect: "once" });
  let recovered = [];
  for (let tries = 0; recovered.length === 0 && tries < 50; tries++, await sleep(100)) {
    recovered = await ledger.recover((run) => Promise.all(run.input.map((to) => send({ to }))));
  }
  assert.deepEqual(recovered[0].value, ["to ana", "now bo", "now cy"]);
});

test("under `ledger run`, tools join that run", async (t) => {
  const folder = folderFor(t);
  const args = ["run", "job", "--", process.execPath, programPath("job.js")];
  await command(BINARY, args, folder, { KILL: "after-receipt bo" });
  const { code, stdout, stderr } = await command(BINARY, args, folder);
  assert.deepEqual([code, stdout, linesOf(folder)], [0, SENT, ["ana", "bo", "cy"]], stderr);
});

test("a binary that is missing or is another program is named", async (t) => {
  for (const binary of ["/absent/ledger", "/bin/echo"]) {
    const { code, stderr } = await program("job.js", folderFor(t), { LEDGER_BIN: binary });
    assert.equal(code, 1);
    assert.match(stderr, new RegExp(`LedgerError: \`${binary} rpc\` has ended`));
  }
});

test("a run dies with its sidecar, and the next starts another", async (t) => {
  const ledger = ledgerFor(t);
  let sent = 0;
  const send = tool("send", () => ++sent);
  const other = new Ledger({ db: ledger.db, home: ledger.folder });
  await assert.rejects(
    other.run("job", async () => [await send(), await other.close(), await send()]),
    { code: "unavailable" },
  );
  assert.deepEqual(await other.run("job", async () => [await send(), await send()]), [1, 2]);
  await other.close();
});

const halves = {
  TypeScript: (folder) => program("exchange.js", folder),
  Python: (folder) =>
    command("python3", ["-B", programPath("exchange.py")], folder, {
      PATH: process.env.PATH,
      PYTHONPATH: `${ROOT}/python`,
      LEDGER_BIN: BINARY,
    }),
};
for (const [first, second] of [
  ["TypeScript", "Python"],
  ["Python", "TypeScript"],
]) {
  test(`a job that ${first} began is resumed from ${second}`, async (t) => {
    const folder = folderFor(t);
    const begun = await halves[first](folder);
    assert.deepEqual([begun.code, begun.stdout], ["SIGKILL", `${"executed\n".repeat(9)}no funds\n`], begun.stderr);
    const resumed = await halves[second](folder);
    assert.deepEqual([resumed.code, resumed.stdout], [0, "no funds\nana\n"], resumed.stderr);
  });
}
