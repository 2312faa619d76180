/** The adapter for the OpenAI Agents SDK. */

import {
  type Agent,
  type AgentInputItem,
  RunState as AgentRunState,
  type FunctionTool,
  getCurrentSpan,
  Handoff,
  type Model,
  type ModelRequest,
  type ModelResponse,
  type Runner,
  type StreamEvent,
  tool,
  Usage,
  withCustomSpan,
} from "@openai/agents-core";
import {
  getFunctionToolApprovalInput,
  hasDynamicFunctionToolApprovalPolicy,
  prepareFunctionToolInput,
} from "@openai/agents-core/utils/internal";
import { asData } from "./codec.js";
import { findRun, requireRun } from "./current.js";
import { printNotice } from "./errors.js";
import { Exchange, replayStream, runToRecordIn, streamIn } from "./exchange.js";
import {
  type AdapterOptions,
  checkedOnHold,
  expectCalls,
  performModelCall,
  recall,
  textOf,
  withNotice,
} from "./model-call.js";
import { refreshed, runnerSignal, withNotes } from "./openai-computer.js";
import { recordedLocalTool, throwIfStopped, watchCallIds } from "./openai-local-tools.js";
import type { RunState } from "./run-state.js";
import { member, readUsage } from "./usage.js";

export type { AdapterOptions };

const RESULTS = ["function_call_result", "shell_call_output", "apply_patch_call_output", "computer_call_result"];

/** For each agent and model that is recorded: the options of the runner that took it up last. */
const optionsOf = new WeakMap<object, AdapterOptions>();
const recordedTools = new WeakMap<FunctionTool, FunctionTool>();
const warnedOf = new Set<string>();

/** Makes the runner record the models and local tools of the agents that it runs, and of their handoffs. */
export function withLedger(runner: Runner, options: AdapterOptions = {}): Runner {
  checkedOnHold(options.onHold);
  const { modelProvider, model } = runner.config;
  runner.config.modelProvider = {
    getModel: async (name) => recordedModel(await modelProvider.getModel(name), name, options),
  };
  if (typeof model === "object") runner.config.model = recordedModel(model, undefined, options);
  const run = runner.run.bind(runner) as (...args: unknown[]) => never;
  runner.run = async (agent: Agent, input: unknown, ...rest: unknown[]) => {
    const restored = input instanceof AgentRunState ? input : undefined;
    const agents = new Set([agent, restored?.currentAgent ?? agent]);
    for (const each of agents) {
      recordAgent(each, options);
      for (const next of each.handoffs) agents.add((next instanceof Handoff ? next.agent : next) as Agent);
    }
    const state = findRun();
    if (state && restored) await recall(state, await keptOrigins(state, restored.history));
    return runnerSignal.run(member(rest[0], "signal") as AbortSignal | undefined, run, agent, input, ...rest);
  };
  return runner;
}

/**
 * The origins of the calls whose results a restored state has. They are looked up, because whatever is added to one of
 * the SDK's items is sent on to the provider.
 */
async function keptOrigins(run: RunState, history: AgentInputItem[]): Promise<string[]> {
  const origins: string[] = [];
  const latest = history.slice(history.findLastIndex((item) => member(item, "role") === "user") + 1);
  for (const item of latest) {
    if (!RESULTS.includes(item.type ?? "")) continue;
    const callId = member(item, "callId") as string;
    // A computer call's screenshot is a read of its own, with the same id.
    const only = item.type === "computer_call_result" && { tool: "computer" };
    const calls = await run.ledger.query({ job: run.job, callId, ...only, currentLineage: true, limit: 2 });
    // An id that came twice names no call for certain.
    if (calls.length !== 1) continue;
    const { events } = await run.ledger.request<{ events: unknown[] }>("call.get", {
      idempotency_key: calls[0]?.idempotency_key,
      max_value_chars: 1000,
    });
    origins.push(
      ...events
        .map((event) => member(member(event, "detail"), "origin"))
        .filter((origin) => typeof origin === "string"),
    );
  }
  return origins;
}

function recordAgent(agent: Agent, options: AdapterOptions): void {
  if (typeof agent.model === "object") agent.model = recordedModel(agent.model, undefined, options);
  const isRecorded = optionsOf.has(agent);
  optionsOf.set(agent, options);
  if (isRecorded) return;
  watchCallIds(agent);
  const getAllTools = agent.getAllTools.bind(agent);
  // Not enumerable, or `clone` would copy it.
  Object.defineProperty(agent, "getAllTools", {
    async value(...args: Parameters<typeof getAllTools>) {
      const tools = [
        ...(await getAllTools(...args)),
        ...(optionsOf.get(agent)?.onHold === "tell" ? await ledgerTools() : []),
      ];
      return tools.map((each) => {
        if (each.type === "function") return recordedTool(each as FunctionTool, agent);
        const local = recordedLocalTool(each, () => optionsOf.get(agent)?.onHold ?? "pause");
        if (local) return local;
        if (!warnedOf.has(each.name))
          printNotice(`calls of ${each.name} are not recorded, so a resume may repeat what they did`);
        warnedOf.add(each.name);
        return each;
      });
    },
  });
}

async function ledgerTools(): Promise<FunctionTool[]> {
  const definitions = await requireRun("an agent was run").ledger.tools();
  return definitions.map(({ name, description, input_schema }) =>
    tool({ name, description, parameters: input_schema as never, strict: false, execute() {} }),
  ) as FunctionTool[];
}

function recordedTool(original: FunctionTool, agent: Agent): FunctionTool {
  // The SDK tells a tool by its `invoke`, so each gets one wrapper.
  const known = recordedTools.get(original);
  if (known) return known;
  const recorded: FunctionTool = Object.create(
    Object.getPrototypeOf(original),
    Object.getOwnPropertyDescriptors(original),
  );
  recordedTools.set(original, recorded);
  if (hasDynamicFunctionToolApprovalPolicy(original)) {
    // The SDK no longer finds the tool's parser, and the policy must judge the arguments that the tool will get.
    recorded.needsApproval = async (context, input, callId) => {
      const parsed = prepareFunctionToolInput(original, JSON.stringify(input))?.result;
      if (parsed && !parsed.success) return false;
      return original.needsApproval(
        context,
        parsed ? (getFunctionToolApprovalInput(parsed.value) as never) : input,
        callId,
      );
    };
  }
  recorded.invoke = async (context, input, details) => {
    if (prepareFunctionToolInput(original, input)?.result.success === false) {
      // The tool will not start. The SDK words the error.
      return original.invoke(context, input, details);
    }
    let hasFailed = false;
    const namespace = details?.toolCall?.namespace;
    return performModelCall<unknown>({
      tool: namespace && namespace !== original.name ? `${namespace}.${original.name}` : original.name,
      args: JSON.parse(input || "{}"),
      callId: details?.toolCall?.callId,
      onHold: optionsOf.get(agent)?.onHold ?? "pause",
      signal: details?.signal,
      execute() {
        const outer = getCurrentSpan();
        // The SDK turns a tool's exception into a result, and says so only to the current span.
        return withCustomSpan(
          (span) => {
            span.setError = (error) => {
              hasFailed = true;
              outer?.setError(error);
            };
            return original.invoke(context, input, details);
          },
          { data: { name: "tool-ledger" } },
        );
      },
      stored: asData,
      failureIn: (result) => (hasFailed ? textOf(result) : undefined),
      replayed: (value, notice) => (notice ? withNotice(notice, value) : value),
      replayedFailure: (shown) => shown,
      notRun: (text) => text,
    });
  };
  return recorded;
}

function recordedModel(model: Model, name: string | undefined, options: AdapterOptions): Model {
  if (optionsOf.has(model)) {
    optionsOf.set(model, options);
    return model;
  }

  async function begin(run: RunState, given: ModelRequest, stream: boolean) {
    throwIfStopped(run, given);
    const request = withNotes(run, given);
    const { signal: _signal, tracing: _tracing, systemInstructions, ...decisive } = request;
    const expected = expectCalls(run, optionsOf.get(recorded));
    const exchange = new Exchange(run, name || model.constructor.name, optionsOf.get(recorded)?.cost);
    const expect = (output: ModelResponse["output"]) => {
      for (const item of output) {
        if (item.type === "function_call" && request.tools.some((each) => each.name === item.name))
          expected.add(item.callId);
      }
    };
    const found = await exchange.begin({ ...decisive, _internal: undefined, instructions: systemInstructions, stream });
    return { exchange, expect, found, toSend: found ? request : await refreshed(run, request) };
  }

  const methods: Model = {
    async getResponse(request) {
      const run = runToRecordIn();
      if (!run) return model.getResponse(request);
      const { exchange, expect, found, toSend } = await begin(run, request, false);
      const reply = found ? (found[0] as ModelResponse) : await exchange.ask(() => model.getResponse(toSend));
      // `providerData` repeats the output, the instructions and the tools.
      const { providerData: _data, ...stored } = reply;
      if (!found) await exchange.record(asData(stored), { ...readUsage([reply]), model: name });
      expect(reply.output);
      return found ? { ...reply, usage: new Usage(reply.usage as never) } : reply;
    },

    async *getStreamedResponse(request) {
      const run = runToRecordIn();
      if (!run) return yield* model.getStreamedResponse(request);
      const { exchange, expect, found, toSend } = await begin(run, request, true);
      const stored = found && streamIn(found[0]);
      const events = stored
        ? replayStream(stored.chunks as StreamEvent[])
        : exchange.recordStream(model.getStreamedResponse(toSend), "async", ({ type }) => type === "response_done", {
            stored: asData,
          });
      for await (const event of events) {
        if (event.type === "response_done") expect(event.response.output);
        yield event;
      }
    },
  };
  const recorded: Model = new Proxy(model, {
    get(target, key) {
      const value = Object.hasOwn(methods, key) ? Reflect.get(methods, key) : Reflect.get(target, key);
      return typeof value === "function" && key !== "constructor" ? value.bind(target) : value;
    },
  });
  optionsOf.set(recorded, options);
  return recorded;
}
