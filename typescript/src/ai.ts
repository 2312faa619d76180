/** The adapter for the Vercel AI SDK. */

import {
  gateway,
  jsonSchema,
  type LanguageModel,
  type LanguageModelMiddleware,
  type Tool,
  type ToolSet,
  wrapLanguageModel,
} from "ai";
import { asData } from "./codec.js";
import { requireRun } from "./current.js";
import { Held } from "./errors.js";
import { Exchange, readableFrom, replayStream, runToRecordIn, streamIn } from "./exchange.js";
import { isObject } from "./json.js";
import {
  type AdapterOptions,
  checkedOnHold,
  expectCalls,
  type OnHold,
  originOf,
  performModelCall,
  recall,
  withNotice,
} from "./model-call.js";
import type { RunState } from "./run-state.js";
import { member, readUsage } from "./usage.js";

export type { AdapterOptions };

type WrapStream = NonNullable<LanguageModelMiddleware["wrapStream"]>;
type Params = Parameters<WrapStream>[0]["params"];
type Generated = Awaited<ReturnType<Parameters<WrapStream>[0]["doGenerate"]>>;
type StreamPart = Awaited<ReturnType<WrapStream>>["stream"] extends ReadableStream<infer P> ? P : never;

/** The provider name under which a tool call carries its reply's name through the conversation. */
const NAMESPACE = "toolLedger";
const LEDGER_TOOLS = ["ledger_packet", "ledger_lookup", "ledger_resolve"];

/** The ledger's words, in place of a tool's output. */
class Told {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }

  toJSON(): string {
    return this.text;
  }
}

/** Takes the settings of `generateText`, `streamText` or `ToolLoopAgent`, and records their model and tools. */
export function withLedger<S extends { model: LanguageModel; tools?: ToolSet | undefined }>(
  settings: S,
  options: AdapterOptions = {},
): S {
  const onHold = checkedOnHold(options.onHold);
  const own =
    onHold === "tell"
      ? LEDGER_TOOLS.map((name) => [name, { inputSchema: jsonSchema({ type: "object" }), execute() {} }])
      : [];
  const given: ToolSet = { ...settings.tools, ...Object.fromEntries(own) };
  const tools = Object.fromEntries(
    Object.entries(given).map(([name, tool]) => [name, recordedTool(name, tool as Tool, onHold)]),
  );
  const middleware = recording(tools, options);
  const recorded = (model: LanguageModel) =>
    wrapLanguageModel({
      model: typeof model === "string" ? (globalThis.AI_SDK_DEFAULT_PROVIDER ?? gateway).languageModel(model) : model,
      middleware,
    });
  const prepareStep = member(settings, "prepareStep");
  return {
    ...settings,
    model: recorded(settings.model),
    tools,
    experimental_transform: [withoutHolds, member(settings, "experimental_transform") ?? []].flat(),
    ...(typeof prepareStep === "function" && {
      async prepareStep(step: { model: LanguageModel }) {
        const prepared = await prepareStep(step);
        return prepared?.model && prepared.model !== step.model
          ? { ...prepared, model: recorded(prepared.model) }
          : prepared;
      },
    }),
  };
}

/** Keeps a hold from reaching a stream's reader as if it were a result. */
function withoutHolds(): TransformStream {
  return new TransformStream({
    transform(part, controller) {
      if (!(member(part, "output") instanceof Held)) controller.enqueue(part);
    },
  });
}

function recordedTool(name: string, tool: Tool, onHold: OnHold): Tool {
  const { execute, toModelOutput } = tool;
  if (!execute) return tool;
  return {
    ...tool,
    async execute(input, options) {
      const run = requireRun(`${name} was called`);
      const kept = keptCalls(options.messages);
      await recall(run, kept.answered);
      try {
        const result = await performModelCall<{ output: unknown } | { error: string }>({
          tool: name,
          args: input,
          callId: options.toolCallId,
          reply: kept.open.get(options.toolCallId),
          onHold,
          signal: options.abortSignal,
          execute: async () => ({ output: await lastOf(execute.call(tool, input, options)) }),
          stored: (result) => asData(member(result, "output")),
          failureIn: () => undefined,
          replayed: (value, notice) => ({ output: notice ? new Told(withNotice(notice, value)) : value }),
          replayedFailure: (shown) => ({ error: String(shown) }),
          notRun: (text) => ({ error: text }),
        });
        if ("error" in result) throw new Error(result.error);
        return result.output;
      } catch (error) {
        // The SDK would show the model whatever is thrown here, and go on. What `toModelOutput` throws stops it.
        if (error instanceof Held) return error;
        throw error;
      }
    },
    toModelOutput(call) {
      const { output } = call;
      if (output instanceof Held) throw output;
      if (output instanceof Told) return { type: "text", value: output.text };
      if (toModelOutput) return toModelOutput.call(tool, call);
      return typeof output === "string"
        ? { type: "text", value: output }
        : { type: "json", value: JSON.parse(JSON.stringify(output) ?? "null") };
    },
  } as Tool;
}

/** A tool may yield preliminary outputs. Its work is done only with the last. */
async function lastOf(output: unknown): Promise<unknown> {
  if (!isObject(output) || !(Symbol.asyncIterator in output)) return output;
  let last: unknown;
  for await (last of output as AsyncIterable<unknown>);
  return last;
}

/** The origins of a conversation's calls that have results, and by id the replies of those that have none. */
function keptCalls(messages: readonly { content: unknown }[]): { answered: string[]; open: Map<string, string> } {
  const answered: string[] = [];
  const open = new Map<string, string>();
  for (const part of messages.flatMap(({ content }) => (Array.isArray(content) ? content : []))) {
    const reply = part.providerOptions?.[NAMESPACE]?.reply;
    const asked = open.get(part.toolCallId);
    if (part.type === "tool-call" && typeof reply === "string") {
      open.set(part.toolCallId, reply);
    } else if (part.type === "tool-result" && asked) {
      answered.push(originOf(asked, part.toolCallId));
      open.delete(part.toolCallId);
    }
  }
  return { answered, open };
}

function recording(tools: ToolSet, { cost, onHold }: AdapterOptions): LanguageModelMiddleware {
  async function begin(run: RunState, model: { provider: string; modelId: string }, params: Params, stream: boolean) {
    const { headers: _headers, abortSignal: _signal, ...request } = params;
    const expected = expectCalls(run, tools);
    await recall(run, keptCalls(params.prompt).answered);
    const exchange = new Exchange(run, `${model.provider}/${model.modelId}`, cost);
    const recorded = await exchange.begin({ ...request, stream });
    const named = <P extends StreamPart | Generated["content"][number]>(part: P): P => {
      if (part.type !== "tool-call" || !tools[part.toolName]?.execute) return part;
      expected.add(part.toolCallId);
      return { ...part, providerMetadata: { ...part.providerMetadata, [NAMESPACE]: { reply: exchange.replyKey } } };
    };
    return { exchange, recorded, named };
  }

  return {
    async transformParams({ params }) {
      const run = onHold === "tell" && runToRecordIn();
      if (!run || !params.tools) return params;
      const own = await run.ledger.tools();
      const defined = params.tools.map((tool) => {
        const found = own.find(({ name }) => name === tool.name);
        return found ? { ...tool, description: found.description, inputSchema: found.input_schema } : tool;
      });
      return { ...params, tools: defined };
    },

    async wrapGenerate({ doGenerate, params, model }) {
      const run = runToRecordIn();
      if (!run) return doGenerate();
      const { exchange, recorded, named } = await begin(run, model, params, false);
      const reply = recorded ? (recorded[0] as Generated) : await exchange.ask(doGenerate);
      if (!recorded) {
        // The request's body is the whole conversation, and the response's repeats the content.
        const { request: _request, response, ...kept } = reply;
        const { id, timestamp, modelId = model.modelId } = response ?? {};
        const stored = { ...kept, response: { id, timestamp, modelId } };
        await exchange.record(stored, readUsage([stored]));
      }
      return { ...reply, content: reply.content.map(named) };
    },

    async wrapStream({ doStream, params, model }) {
      const run = runToRecordIn();
      if (!run) return doStream();
      const { exchange, recorded, named } = await begin(run, model, params, true);
      const stored = recorded && streamIn(recorded[0]);
      const asked = stored ? undefined : await exchange.ask(doStream);
      const isDecisive = ({ type }: StreamPart) => type === "tool-call" || type === "finish";
      const parts = asked
        ? exchange.recordStream(asked.stream, "readable", isDecisive, { hasFailed: ({ type }) => type === "error" })
        : replayStream(stored?.chunks as StreamPart[]);
      async function* namedParts() {
        for await (const part of parts) yield named(part);
      }
      return { ...asked, stream: readableFrom(namedParts()) };
    },
  };
}
