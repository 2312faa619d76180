// One agent for each framework, around a scripted model. `script` gets the results so far, and returns calls.

import { z } from "zod";

const schema = z.object({ to: z.string(), words: z.string() });
const anything = (tools) => Object.entries(tools).map(([name, execute]) => ({ name, execute, description: name }));

async function ai({ tools, script, options, streams, needsApproval, history }) {
  const { generateText, streamText, stepCountIs, ToolLoopAgent } = await import("ai");
  const { MockLanguageModelV4 } = await import("ai/test");
  const { withLedger } = await import("tool-ledger/ai");
  const reply = ({ prompt, tools }) => {
    const parts = prompt.flatMap(({ role, content }) => (role === "tool" ? content : []));
    const calls = script(
      parts.filter(({ output }) => output).map(({ output }) => output.value),
      tools.map(({ name, description }) => [name, description]),
    );
    return {
      content: calls.map(({ id, name, args }) => ({
        type: "tool-call",
        toolCallId: id,
        toolName: name,
        input: JSON.stringify(args),
      })),
      finishReason: { unified: calls.length > 0 ? "tool-calls" : "stop" },
      usage: { inputTokens: { total: 10 }, outputTokens: { total: 1 } },
      warnings: [],
    };
  };
  const model = new MockLanguageModelV4({
    doGenerate: async (params) => reply(params),
    async doStream(params) {
      const { content, finishReason, usage } = reply(params);
      return { stream: ReadableStream.from([...content, { type: "finish", finishReason, usage }]) };
    },
  });
  const defined = anything(tools).map(({ name, ...rest }) => [
    name,
    { ...rest, inputSchema: schema, needsApproval: name === needsApproval },
  ]);
  const settings = withLedger(
    {
      model,
      tools: Object.fromEntries(defined),
      stopWhen: stepCountIs(10),
      instructions: `It is ${new Date().toISOString()}`,
    },
    options,
  );
  const messages = history.messages ?? [{ role: "user", content: "go" }];
  if (streams === "agent") return new ToolLoopAgent(settings).generate({ messages });
  if (streams) {
    const { fullStream } = streamText({ ...settings, messages, onError() {} });
    for await (const part of fullStream) history.seen.push(part);
    return;
  }
  const result = await generateText({ ...settings, messages });
  const asked = result.content.filter(({ type }) => type === "tool-approval-request");
  const approvals = asked.map(({ approvalId }) => ({ type: "tool-approval-response", approvalId, approved: true }));
  history.messages = JSON.parse(
    JSON.stringify([...messages, ...result.responseMessages, { role: "tool", content: approvals }]),
  );
}

async function openaiAgents({ traces, tools, script, options, streams, needsApproval, history }) {
  const { Agent, Runner, RunState, tool, Usage } = await import("@openai/agents");
  const { withLedger } = await import("tool-ledger/openai-agents");
  const reply = ({ input, tools, handoffs }) => {
    const results = [input]
      .flat()
      .filter(({ type, name }) => type === "function_call_result" && !name.startsWith("transfer"));
    const calls =
      handoffs.length > 0
        ? [{ id: crypto.randomUUID(), name: handoffs[0].toolName, args: {} }]
        : script(
            results.map(({ output }) => output.text ?? output),
            tools.map(({ name, description }) => [name, description]),
          );
    const items = calls.map(({ id, name, args }) => ({
      type: "function_call",
      callId: id,
      name,
      arguments: JSON.stringify(args),
    }));
    const done = {
      type: "message",
      role: "assistant",
      status: "completed",
      content: [{ type: "output_text", text: "done" }],
    };
    const usage = new Usage(handoffs.length > 0 ? {} : { inputTokens: 10, outputTokens: 1, totalTokens: 11 });
    return { output: items.length > 0 ? items : [done], usage };
  };
  const model = {
    getResponse: async (request) => reply(request),
    async *getStreamedResponse(request) {
      yield { type: "response_done", response: { id: crypto.randomUUID(), ...reply(request) } };
    },
  };
  const defined = anything(tools).map((each) =>
    tool({
      ...each,
      parameters: schema,
      needsApproval: each.name === needsApproval && (async (_, { to }) => to === "bo"),
    }),
  );
  const worker = new Agent({
    name: "worker",
    instructions: `It is ${new Date().toISOString()}`,
    tools: defined,
    model: "scripted",
  });
  const agent = new Agent({ name: "desk", handoffs: [worker], model });
  const runner = withLedger(
    new Runner({ modelProvider: { getModel: () => model }, tracingDisabled: !traces }),
    options,
  );
  const state = history.state && (await RunState.fromString(agent, history.state));
  for (const asked of state?.getInterruptions() ?? []) state.approve(asked);
  const result = await runner.run(agent, state ?? "go", { stream: Boolean(streams) });
  if (streams) for await (const event of result) history.seen.push(event);
  history.state = result.state.toString();
}

async function langchain({ responseFormat, tools, script, options, streams, needsApproval, history }) {
  const { AIMessage, createAgent, humanInTheLoopMiddleware, tool } = await import("langchain");
  const { BaseChatModel } = await import("@langchain/core/language_models/chat_models");
  const { Command, MemorySaver } = await import("@langchain/langgraph");
  const { ledgerMiddleware } = await import("tool-ledger/langchain");
  class Scripted extends BaseChatModel {
    _llmType() {
      return "scripted";
    }
    bindTools(tools) {
      return Object.assign(new Scripted({}), { offered: tools.map(({ name, description }) => [name, description]) });
    }
    async _generate(messages) {
      const tool_calls = script(
        messages.filter(({ type }) => type === "tool").map(({ content }) => content),
        this.offered,
      );
      const usage_metadata = { input_tokens: 10, output_tokens: 1, total_tokens: 11 };
      return { generations: [{ text: "", message: new AIMessage({ content: "", tool_calls, usage_metadata }) }] };
    }
  }
  const resumes = history.checkpointer;
  if (needsApproval) history.checkpointer ??= new MemorySaver();
  const agent = createAgent({
    model: new Scripted({}),
    systemPrompt: `It is ${new Date().toISOString()}`,
    tools: anything(tools).map(({ execute, ...rest }) => tool(execute, { ...rest, schema })),
    middleware: [
      ...(needsApproval ? [humanInTheLoopMiddleware({ interruptOn: { [needsApproval]: true } })] : []),
      ledgerMiddleware(options),
    ],
    responseFormat,
    checkpointer: history.checkpointer,
  });
  const input = resumes ? new Command({ resume: { decisions: [{ type: "approve" }] } }) : { messages: ["go"] };
  const config = { configurable: { thread_id: "1" } };
  if (!streams) return agent.invoke(input, config);
  for await (const chunk of await agent.stream(input, { ...config, streamMode: "updates" })) history.seen.push(chunk);
}

export const frameworks = { ai, "openai-agents": openaiAgents, langchain };

/** A call in words and with an id that no model has used before. */
export function reworded(name, to) {
  return { id: `call_${crypto.randomUUID()}`, name, args: { to, words: crypto.randomUUID() } };
}
