import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Ledger, model, tool } from "tool-ledger";
import { serviceFor } from "./support.js";

test("a request whose answer is lost is sent again, and counts once", async (t) => {
  const service = await serviceFor(t);
  let posts = 0;
  const lossy = async (...request) => {
    const response = await fetch(...request);
    if (++posts % 3 === 0) return response;
    await response.text();
    if (posts % 3 === 1) throw new TypeError("fetch failed");
    return new Response("Bad Gateway", { status: 502 });
  };
  let sent = 0;
  const send = tool("send", () => ++sent);
  const ask = model(() => ({ usage: { cost: 1 } }));
  await service.ledger({ fetch: lossy }).run("job", async () => [await ask(), await send(), await send()]);
  const ledger = service.ledger();
  const { status, runs, cost_usd } = await ledger.job("job");
  assert.deepEqual([sent, (await ledger.query()).length, status, runs.length, cost_usd], [2, 2, "succeeded", 1, 1]);
});

test("an outcome is recorded through a restart of the service", async (t) => {
  const service = await serviceFor(t);
  let restarted;
  const send = tool("send", async () => {
    await service.kill();
    restarted = sleep(200).then(service.start);
    return "sent";
  });
  await service.ledger().run("job", () => send());
  await restarted;
  assert.deepEqual(
    (await service.ledger().query()).map((call) => call.result),
    ["sent"],
  );
});

test("a tool does not run if its begin is never answered", async (t) => {
  const service = await serviceFor(t);
  const job = () => service.kill().then(() => tool("send", assert.fail)());
  await assert.rejects(service.ledger({ retryMs: 100 }).run("job", job), { code: "unavailable" });
});

test("the lease is renewed while a long tool runs", async (t) => {
  const service = await serviceFor(t);
  const slow = tool("slow", async () => {
    await sleep(2500);
    await assert.rejects(service.ledger().run("job", assert.fail), { code: "run_live" });
  });
  await service.ledger().run("job", () => slow(), { leaseS: 2 });
});

test("a bad address or token is refused by name", async (t) => {
  const service = await serviceFor(t);
  assert.throws(() => new Ledger({ url: "http://ledger.invalid", token: "t", fetch: assert.fail }), /beyond loopback/);
  assert.throws(() => new Ledger({ url: undefined, token: "t" }), /http\(s\) address/);
  assert.throws(() => new Ledger({ url: service.url }), /needs a `token`/);
  await assert.rejects(service.ledger({ token: "wrong" }).run("job", assert.fail), { code: "unauthorized" });
});
