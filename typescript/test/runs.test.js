import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import {
  currentCall,
  currentRun,
  Failed,
  Happened,
  Held,
  InDoubt,
  Ledger,
  model,
  NoRun,
  Toolbox,
  tool,
} from "tool-ledger";
import { unrecorded } from "tool-ledger/testing";
import { ledgerFor, serviceFor, thrownBy, unfinished } from "./support.js";

const statusOf = async (ledger, job) => (await ledger.job(job)).status;

for (const [way, open] of Object.entries({ sidecar: ledgerFor, fetch: async (t) => (await serviceFor(t)).ledger() })) {
  describe(way, () => {
    test("runs at once keep their own calls, and a finished job is refused", async (t) => {
      const ledger = await open(t);
      const where = tool("where", async () => sleep(5).then(() => currentRun().job));
      const jobs = ["a", "b", "c", "d"];
      const found = await Promise.all(jobs.map((job) => ledger.run(job, () => Promise.all([where(), where()]))));
      assert.deepEqual(
        found,
        jobs.map((job) => [job, job]),
      );
      await assert.rejects(ledger.run("a", assert.fail), { code: "already_succeeded" });
    });

    test("a new turn repeats an equal write, and the same turn is a resume", async (t) => {
      const ledger = await open(t);
      let sent = 0;
      const send = tool("send", () => ++sent);
      assert.equal(await ledger.run("chat", () => send(), { turn: "1" }), 1);
      assert.equal(await unfinished(ledger, "chat", () => send(), { turn: "2" }), 2);
      assert.equal(await ledger.run("chat", () => send(), { turn: "2" }), 2);
    });

    test("a hold pauses the run once its other calls have ended, and can be waited for", async (t) => {
      const ledger = await open(t);
      const done = [];
      const refund = tool("refund", ({ cents }) => done.push(cents), { approval: ({ cents }) => cents > 100 });
      const slow = tool("slow", () => sleep(100).then(() => done.push("slow")));
      const job = () => ledger.run("job", () => Promise.all([refund({ cents: 5 }), slow(), refund({ cents: 500 })]));
      const held = await thrownBy(job());
      assert.ok(held instanceof Held);
      assert.deepEqual([held.reason, done, await statusOf(ledger, "job")], ["approval", [5, "slow"], "interrupted"]);
      assert.equal(await held.wait({ timeoutMs: 30 }), false);
      await assert.rejects(held.wait({ signal: AbortSignal.timeout(30) }), { name: "TimeoutError" });
      const waiting = held.wait();
      await sleep(50);
      await ledger.resolve(held.idempotencyKey, "approve", "it is owed");
      assert.equal(await waiting, true);
      await job();
      assert.deepEqual(done, [5, "slow", 500]);
    });

    test("a denial replays as Failed, and a swallowed hold keeps the run from succeeding", async (t) => {
      const ledger = await open(t);
      const refund = tool("refund", assert.fail, { approval: { cents: { gt: 100 } } });
      await assert.rejects(
        ledger.run("job", () => thrownBy(refund({ cents: 500n }))),
        { code: "unreconciled" },
      );
      await ledger.resolve((await ledger.query())[0].idempotency_key, "deny", "too much");
      assert.ok((await ledger.run("job", () => thrownBy(refund({ cents: 500 })))) instanceof Failed);
    });

    test("an abort leaves a running write in doubt, and starts no other", async (t) => {
      const ledger = await open(t);
      const controller = new AbortController();
      const hang = tool("hang", () => {
        controller.abort(new Error("stop"));
        assert.ok(currentCall().signal.aborted);
        return new Promise(() => {});
      });
      const job = () => hang().catch(() => tool("next", assert.fail)());
      await assert.rejects(ledger.run("job", job, { signal: controller.signal }), /stop/);
      assert.deepEqual(
        (await ledger.query()).map((call) => call.status),
        ["in_doubt"],
      );
      assert.equal(await statusOf(ledger, "job"), "interrupted");
      await assert.rejects(
        ledger.run("job", () => hang()),
        { name: "Held", reason: "in_doubt" },
      );
    });

    test("a call that is aborted as it begins never runs, and is not in doubt", async (t) => {
      const ledger = await open(t);
      await ledger.run("job", async () => {
        const controller = new AbortController();
        const call = tool("send", assert.fail)({ to: "ana" }, { signal: controller.signal });
        controller.abort();
        await assert.rejects(call, { name: "AbortError" });
      });
      assert.equal(await statusOf(ledger, "job"), "succeeded");
    });

    test("a probe settles a doubt, or leaves it", async (t) => {
      const ledger = await open(t);
      const probes = {
        yes: [({ args, downstreamKey }) => new Happened([args.at, downstreamKey.length > 0]), [new Date(5), true]],
        no: [async () => false, "second"],
        throws: [() => Promise.reject(new Error("down")), "in_doubt"],
        odd: [() => "yes", "in_doubt"],
      };
      for (const [name, [probe, expected]] of Object.entries(probes)) {
        const body = () => (currentCall().attempt === 1 ? Promise.reject(new InDoubt()) : "second");
        const send = tool(name, body, { probe, settleS: 0.2 });
        const job = () => ledger.run(name, () => send({ at: new Date(5) }));
        await assert.rejects(job(), InDoubt);
        assert.deepEqual(await job().catch((held) => held.reason), expected, name);
      }
    });

    test("a replay accounts for the calls inside it", async (t) => {
      const ledger = await open(t);
      let sent = 0;
      const inner = tool("inner", () => ++sent);
      const outer = tool("outer", () => inner());
      await unfinished(ledger, "job", () => outer());
      assert.deepEqual(await ledger.run("job", async () => [await outer(), await inner()]), [1, 2]);
    });

    test("a checkpoint's state, a key, a cost and an external id are kept", async (t) => {
      const ledger = await open(t);
      const pay = tool("pay", () => Object.assign(currentCall(), { externalId: "ch_1", costUsd: 0.5 }).attempt, {
        key: ({ order }) => order,
      });
      await unfinished(ledger, "job", async (run) => run.checkpoint(new Map([[1, await pay({ order: "o-1" })]])));
      await ledger.run(
        "job",
        async (run) => {
          assert.deepEqual(run.state, new Map([[1, 1]]));
          assert.ok((await run.call("pay", assert.fail, { order: "o-1" })).replayed);
          await assert.rejects(pay({ order: "o-1", cents: 2 }), { code: "key_conflict" });
        },
        { from: "checkpoint" },
      );
      const [call] = await ledger.query();
      assert.deepEqual([call.external_id, call.cost_usd], ["ch_1", 0.5]);
    });

    test("of two workers, one recovers a turn once its hold is settled", async (t) => {
      const ledger = await open(t);
      const paid = [];
      const pay = tool("pay", (args) => paid.push(args), { approval: true });
      const handler = (run) => pay(run.input);
      const options = { turn: "m-1", input: { due: new Date(7) }, config: { model: 2n ** 70n }, labels: { team: "a" } };
      const held = await thrownBy(ledger.run("job", handler, options));
      assert.deepEqual(await ledger.recover(handler), []);
      await ledger.resolve(held.idempotencyKey, "approve", "fine");
      assert.deepEqual(await ledger.recover(handler, { labels: { team: "b" } }), []);
      let recovered = [];
      for (let tries = 0; recovered.length === 0 && tries < 50; tries++, await sleep(100)) {
        recovered = (await Promise.all([ledger.recover(handler), ledger.recover(handler)])).flat();
      }
      assert.deepEqual(recovered, [{ job: "job", turn: "m-1", status: "fulfilled", value: 1 }]);
      assert.deepEqual(paid, [{ due: new Date(7) }]);
    });

    test("a model's replies and streams are recorded, with their usage", async (t) => {
      const ledger = await open(t);
      let asked = 0;
      async function* chunks() {
        yield { text: `reply ${++asked}` };
        yield { type: "message_delta", usage: { output_tokens: 3 } };
        yield { type: "message_stop" };
      }
      const cost = ({ inputTokens, outputTokens }) => inputTokens + outputTokens;
      const whole = model(async () => ({ text: `reply ${++asked}`, usage: { prompt_tokens: 2 } }), { cost });
      const streams = [model(chunks, { cost }), model(async () => ReadableStream.from(chunks()), { name: "web" })];
      const job = async () => {
        const found = [await whole({ messages: ["hi"] }, { signal: new AbortController().signal })];
        for (const stream of [streams[0]({ ask: 1 }), await streams[1]({ ask: 1 })]) {
          for await (const chunk of stream) {
            if (chunk.type) break;
            found.push(chunk);
          }
        }
        return found;
      };
      const first = await unfinished(ledger, "job", job);
      assert.deepEqual(await ledger.run("job", job), first);
      assert.deepEqual([first.length, asked, (await ledger.job("job")).cost_usd], [3, 3, 5]);
    });

    test("a told model settles a doubt with the ledger's tools", async (t) => {
      const ledger = await open(t);
      let sent = 0;
      const toolbox = new Toolbox({ send: () => Promise.reject(new InDoubt(`try ${++sent}`)) }, { onHold: "tell" });
      await ledger.run("job", async (run) => {
        assert.deepEqual(
          (await ledger.tools()).map(({ name }) => name),
          ["ledger_packet", "ledger_lookup", "ledger_resolve"],
        );
        assert.deepEqual(await toolbox.call("send", '{"to":"ana"}', "c1"), { text: "InDoubt: try 1", isError: true });
        assert.match((await toolbox.call("send", { to: "ana" }, "c2")).text, /^held by the ledger.*ledger_resolve/s);
        assert.match((await toolbox.call("ledger_packet", {}, "c3")).text, /send/);
        const [{ idempotency_key }] = await run.query({ status: "in_doubt" });
        const resolved = await toolbox.call(
          "ledger_resolve",
          { idempotency_key, action: "adopt", reason: "it is in the outbox" },
          "c4",
        );
        assert.equal(resolved.isError, false, resolved.text);
        assert.match((await toolbox.call("send", { to: "ana" }, "c5")).text, /^replay:/);
        assert.match((await toolbox.call("other", {}, "c6")).text, /there is no tool other/);
      });
      assert.equal(sent, 1);
    });

    test("a transcript is repaired from the record", async (t) => {
      const ledger = await open(t);
      await unfinished(ledger, "job", (run) => run.call("mail", () => "m-1", { to: "ana" }, { callId: "t1" }));
      const asked = {
        role: "assistant",
        content: [{ type: "tool_use", id: "t1", name: "mail", input: { to: "ana" } }],
      };
      const [same, added] = await ledger.repair("job", [asked], "anthropic");
      assert.deepEqual(same, asked);
      assert.match(JSON.stringify(added), /replay:.*m-1/);
    });
  });
}

test("a missing output file is restored", async (t) => {
  const ledger = ledgerFor(t);
  const path = join(ledger.folder, "report.txt");
  const write = tool("write", () => {
    writeFileSync(path, "report");
    currentCall().outputs.push(path);
  });
  await unfinished(ledger, "job", () => write(), { workspace: ledger.folder });
  rmSync(path);
  await ledger.run("job", () => write(), { workspace: ledger.folder });
  assert.equal(readFileSync(path, "utf8"), "report");
});

test("a tool needs a run, unless a test says otherwise", async () => {
  const send = tool("send", ({ to }) => `${to} ${currentCall().attempt}`);
  await assert.rejects(send({ to: "ana" }), NoRun);
  assert.equal(await unrecorded(() => send({ to: "ana" })), "ana 1");
  assert.equal(await unrecorded(() => model(() => "reply")()), "reply");
});

test("bad input names its cause", async (t) => {
  assert.throws(() => tool(() => {}), /a name and a function/);
  assert.throws(() => tool("a", () => {}, { key_fields: [] }), /no option `key_fields`/);
  assert.throws(() => tool("a", async function* () {}), /generator/);
  assert.throws(() => new Ledger({ path: "x" }), /no option `path`/);
  await assert.rejects(ledgerFor(t).run("job", assert.fail, { turns: "1" }), /turns/);
});
