import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Held, tool } from "tool-ledger";
import { frameworks, reworded } from "./programs/agents.js";
import { ledgerFor, linesOf, program, thrownBy, unfinished } from "./support.js";

/** An agent whose model makes those steps, each a list of calls or a function that gives one. */
function agentOf(framework, tools, steps, settings = {}) {
  const agent = { asked: 0, results: [], history: { seen: [] } };
  function script(results, offered) {
    Object.assign(agent, { results, offered });
    const step = steps[agent.asked++] ?? [];
    return typeof step === "function" ? step(results) : step.map(([name, to]) => reworded(name, to));
  }
  agent.run = () => frameworks[framework]({ tools, script, history: agent.history, ...settings });
  return agent;
}

for (const framework of Object.keys(frameworks)) {
  describe(framework, () => {
    test("killed at each boundary in turn, it mails each person once and pays for each reply once", async (t) => {
      for (const streams of ["", "1"]) {
        const ledger = ledgerFor(t);
        const variables = { FRAMEWORK: framework, STREAMS: streams, LEDGER_DB: ledger.db };
        const points = streams
          ? ["after-tool bo", "before-intent 1", "after-tool cy"]
          : ["before-intent 1", "after-tool ana", "in-model 2", "before-tool cy", "in-model 3"];
        for (const point of points) {
          const { code, stderr } = await program("agent.js", ledger.folder, { ...variables, KILL: point });
          assert.equal(code, "SIGKILL", `${point}: ${stderr}`);
        }
        const { code, stdout, stderr } = await program("agent.js", ledger.folder, variables);
        assert.deepEqual([code, stdout], [0, "sent to ana\nsent to bo\nsent to cy\n"], stderr);
        assert.deepEqual(linesOf(ledger.folder).sort(), ["ana", "bo", "cy"]);
        assert.deepEqual([linesOf(ledger.folder, "asked"), (await ledger.job("job")).cost_usd], [["0", "2", "3"], 30]);
      }
    });

    test("with no crash, an equal call runs again and the model sees plain results", async (t) => {
      let count = 0;
      const again = () => [{ id: "call_0", name: "ping", args: { to: "ana", words: "same" } }];
      const other = () => [{ ...again()[0], id: "call_1" }];
      const agent = agentOf(framework, { ping: () => `pong ${++count}` }, [again, other], {
        streams: framework === "ai" && "agent",
      });
      await ledgerFor(t).run("job", agent.run);
      assert.deepEqual(agent.results, ["pong 1", "pong 2"]);
    });

    for (const streams of [false, true]) {
      test(`a hold pauses it${streams ? " in a stream" : ""}, and it goes on with the approved arguments`, async (t) => {
        const ledger = ledgerFor(t);
        const done = [];
        const refund = tool("refund", ({ words }) => done.push(words), { approval: true });
        const slow = () => sleep(100).then(() => done.push("slow"));
        const agent = agentOf(
          framework,
          { refund, slow },
          [
            [
              ["refund", "ana"],
              ["slow", "bo"],
            ],
          ],
          { streams },
        );
        const held = await thrownBy(ledger.run("job", agent.run));
        assert.ok(held instanceof Held, held);
        assert.deepEqual([agent.asked, done, (await ledger.job("job")).status], [1, ["slow"], "interrupted"]);
        assert.ok(!agent.history.seen.some((part) => part.toolName === "refund" && part.type !== "tool-call"));
        const [{ args }] = await ledger.query({ status: "awaiting_approval" });
        await ledger.resolve(held.idempotencyKey, "approve", "it is owed");
        delete agent.history.state;
        await ledger.run("job", agent.run);
        assert.deepEqual([agent.asked, done, agent.results.map(String)], [2, ["slow", args.words], ["2", "1"]]);
      });
    }

    test("an exception reaches the model, proves nothing, and replays exactly", async (t) => {
      const ledger = ledgerFor(t);
      let tries = 0;
      const fail = () => Promise.reject(new RangeError(`try ${++tries}`));
      const pay = tool("pay", assert.fail, { effect: "once" });
      const agent = agentOf(framework, { fail, pay }, [
        [
          ["fail", "ana"],
          ["pay", 5],
        ],
      ]);
      await unfinished(ledger, "job", agent.run);
      Object.assign(agent.history, { state: undefined, messages: undefined });
      await ledger.run("job", agent.run);
      const [call] = await ledger.query({ tool: "fail" });
      assert.deepEqual(
        [agent.asked, agent.results.length, tries, call.status, call.unproven],
        [2, 2, 1, "failed", true],
      );
    });

    test("told of a hold, the model settles it with the ledger's tools", async (t) => {
      const ledger = ledgerFor(t);
      let charged = 0;
      const charge = tool(
        "charge",
        () => Promise.reject(Object.assign(new Error(`try ${++charged}`), { status: 502 })),
        { effect: "once", keyFields: ["to"], ignoreFields: ["words"] },
      );
      const settle = (results) => {
        const args = {
          idempotency_key: /\(call (\w+)\)/.exec(results[1])[1],
          action: "adopt",
          reason: "the bank has it",
        };
        return [{ id: "call_settle", name: "ledger_resolve", args }];
      };
      const once = [["charge", "ana"]];
      const agent = agentOf(framework, { charge }, [once, once, settle, once], { options: { onHold: "tell" } });
      await ledger.run("job", agent.run);
      assert.deepEqual(
        agent.offered.slice(1),
        (await ledger.tools()).map(({ name, description }) => [name, description]),
      );
      assert.match(agent.results[1], /held by the ledger \(in_doubt\)/);
      assert.match(agent.results[3], /^replay:/);
      assert.equal(charged, 1);
    });

    test("the framework's own pause interrupts the run, and its resume draws no warning", async (t) => {
      const ledger = ledgerFor(t);
      const done = [];
      const act = ({ to }) => done.push(to) && `done ${to}`;
      const agent = agentOf(
        framework,
        { note: act, wire: act },
        [[["note", "ana"]], [["wire", "bo"]], [["note", "cy"]]],
        { needsApproval: "wire" },
      );
      await ledger.run("job", agent.run);
      assert.deepEqual([done, (await ledger.job("job")).status], [["ana"], "interrupted"]);
      await ledger.run("job", agent.run);
      assert.deepEqual(
        [agent.results, (await ledger.job("job")).status],
        [["done ana", "done bo", "done cy"], "succeeded"],
      );
    });
  });
}

for (const framework of Object.keys(frameworks)) {
  test(`${framework}: a resume with another conversation is warned of the write that it has lost`, async (t) => {
    const ledger = ledgerFor(t);
    const done = [];
    const mail = ({ to }) => done.push(to);
    await unfinished(ledger, "job", agentOf(framework, { mail }, [[["mail", "ana"]]]).run);
    const changed = agentOf(framework, { mail, other: assert.fail }, [[["mail", "ana"]]]);
    await ledger.run("job", changed.run);
    assert.match(changed.results[0], /held by the ledger \(diverged\)/);
    assert.deepEqual(done, ["ana"]);
  });

  test(`${framework}: a hold inside a tool pauses the agent too`, async (t) => {
    const refund = tool("inner_refund", assert.fail, { approval: true });
    const agent = agentOf(framework, { desk: ({ to }) => refund({ to }) }, [[["desk", "ana"]]]);
    await assert.rejects(ledgerFor(t).run("job", agent.run), { name: "Held", reason: "approval" });
    assert.equal(agent.asked, 1);
  });
}

test("langchain: a tool's Command replays", async (t) => {
  const { Command } = await import("@langchain/langgraph");
  const { ToolMessage } = await import("langchain");
  const ledger = ledgerFor(t);
  let count = 0;
  const update = (_, { toolCallId }) =>
    new Command({ update: { messages: [new ToolMessage({ content: `set ${++count}`, tool_call_id: toolCallId })] } });
  const agent = agentOf("langchain", { update }, [[["update", "ana"]]]);
  await unfinished(ledger, "job", agent.run);
  const { messages } = await ledger.run("job", agent.run);
  assert.deepEqual([agent.asked, messages[2].content], [2, "set 1"]);
});

test("langchain: a structured response replays", async (t) => {
  const { toolStrategy } = await import("langchain");
  const ledger = ledgerFor(t);
  const responseFormat = toolStrategy({ title: "answer", type: "object", properties: { to: { type: "string" } } });
  const agent = agentOf("langchain", {}, [[["answer", "ana"]]], { responseFormat });
  const first = await unfinished(ledger, "job", agent.run);
  const second = await ledger.run("job", agent.run);
  assert.deepEqual(
    [agent.asked, second.structuredResponse.to, second.structuredResponse],
    [1, "ana", first.structuredResponse],
  );
  assert.equal((await ledger.job("job")).status, "succeeded");
});

test("openai-agents: replies replay while it traces, and a tool's error is seen", async (t) => {
  const { setTraceProcessors, setTracingDisabled } = await import("@openai/agents");
  const spans = [];
  setTraceProcessors([
    {
      onTraceStart() {},
      onTraceEnd() {},
      onSpanStart() {},
      onSpanEnd: (span) => spans.push(span),
      forceFlush() {},
      shutdown() {},
    },
  ]);
  setTracingDisabled(false);
  const ledger = ledgerFor(t);
  const agent = agentOf("openai-agents", { fail: () => Promise.reject(new Error("no")) }, [[["fail", "ana"]]], {
    traces: true,
  });
  await unfinished(ledger, "job", agent.run);
  delete agent.history.state;
  await ledger.run("job", agent.run);
  assert.deepEqual([agent.asked, (await ledger.query())[0].unproven], [2, true]);
  assert.ok(spans.some(({ spanData, error }) => spanData.type === "function" && error));
});
