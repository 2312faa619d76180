/** The adapter for LangChain.js. */

import {
  AIMessage,
  BaseMessage,
  mapStoredMessageToChatMessage,
  type StoredMessage,
  ToolMessage,
} from "@langchain/core/messages";
import { Command, isCommand, isGraphBubbleUp } from "@langchain/langgraph";
import { type AgentMiddleware, createMiddleware, ToolInvocationError, tool } from "langchain";
import { asData } from "./codec.js";
import { requireRun } from "./current.js";
import { heldIn } from "./errors.js";
import { Exchange, runToRecordIn } from "./exchange.js";
import { isObject, isPlainObject } from "./json.js";
import {
  type AdapterOptions,
  checkedOnHold,
  expectCalls,
  originOf,
  performModelCall,
  recall,
  textOf,
  withNotice,
} from "./model-call.js";
import { member, readUsage } from "./usage.js";

export interface MiddlewareOptions extends AdapterOptions {
  /** By default a tool's exception becomes its result, as with no middleware. Use false under one that retries tools. */
  handleToolErrors?: boolean;
}

/** In a reply's `response_metadata`: its name, which a checkpoint then stores. */
const REPLY_NAME = "ledger_reply";
/** In a stored value: a LangChain object. */
const MESSAGE = "$message";
const COMMAND = "$command";

/** Records an agent's model and tools. Put it last in `middleware`. */
export function ledgerMiddleware(options: MiddlewareOptions = {}): AgentMiddleware {
  const onHold = checkedOnHold(options.onHold);
  const agent = {};

  return createMiddleware({
    name: "LedgerMiddleware",

    async wrapModelCall(given, handler) {
      const run = runToRecordIn();
      if (!run) return handler(given);
      const own = onHold === "tell" ? await run.ledger.tools() : [];
      const added = own.map(({ name, description, input_schema }) =>
        tool(() => "", { name, description, schema: input_schema }),
      );
      const request = { ...given, tools: [...given.tools, ...added] };
      const expected = expectCalls(run, agent);
      await recall(run, keptCalls(given.state.messages).answered);
      const exchange = new Exchange(run, String(member(request.model, "model", "modelName") ?? "model"), options.cost);
      const recorded = await exchange.begin({
        system: request.systemMessage.content,
        messages: request.messages.map(sentPart),
        tools: request.tools.map((each) => (isPlainObject(each) ? each : [each.name, each.description])),
        tool_choice: request.toolChoice,
        settings: request.modelSettings,
      });
      const reply = (recorded ? revived(recorded[0]) : await exchange.ask(() => handler(request))) as AIMessage;
      // With a response format, the reply is `{ structuredResponse, messages }`.
      if (!recorded)
        await exchange.record(storedForm(reply), readUsage([reply, member(reply, "messages") ?? []].flat()));
      if (AIMessage.isInstance(reply)) {
        reply.response_metadata = { ...reply.response_metadata, [REPLY_NAME]: exchange.replyKey };
        reply.lc_kwargs.response_metadata = reply.response_metadata;
        for (const { id } of reply.tool_calls ?? []) if (id) expected.add(id);
      }
      return reply;
    },

    async wrapToolCall(request, handler) {
      const { name, args, id = "" } = request.toolCall;
      const run = requireRun(`${name} was called`);
      const kept = keptCalls(request.state.messages);
      await recall(run, kept.answered);
      const message = (content: string, status: "success" | "error") =>
        new ToolMessage({ content, status, name, tool_call_id: id });
      const replayed = (value: unknown) => {
        const result = revived(value, id);
        return ToolMessage.isInstance(result) || isCommand(result) ? result : message(textOf(result), "success");
      };
      return performModelCall<ToolMessage | Command>({
        tool: name,
        args,
        callId: id,
        reply: kept.open.get(id),
        onHold,
        signal: request.runtime.signal,
        async execute(execution) {
          try {
            const result = await handler(request);
            if (!request.tool && member(result, "status") === "error")
              execution.sawError(new Error(`there is no tool ${name}`), true);
            return result;
          } catch (error) {
            const isRejected = ToolInvocationError.isInstance(error);
            if (isGraphBubbleUp(error) || heldIn(error)) throw error;
            execution.sawError(error, isRejected);
            if (isRejected) return message(error.message, "error");
            if (options.handleToolErrors === false) throw error;
            return message(`${error}\n Please fix your mistakes.`, "error");
          }
        },
        stored(result) {
          const isText = ToolMessage.isInstance(result) && typeof result.content === "string";
          return isText && result.artifact === undefined && result.status !== "error"
            ? result.content
            : storedForm(result);
        },
        failureIn: (result) => (ToolMessage.isInstance(result) && result.status === "error" ? result.text : undefined),
        replayed(value, notice) {
          const result = replayed(value);
          if (!notice || !ToolMessage.isInstance(result)) return result;
          const content = withNotice(notice, value == null ? undefined : result.content);
          return new ToolMessage({ content, artifact: result.artifact, name, tool_call_id: id });
        },
        replayedFailure: replayed,
        notRun: (text) => message(text, "error"),
      });
    },
  });
}

/** What LangChain sends of a message. The rest is notes on how it was made. */
function sentPart(message: BaseMessage): unknown {
  const calls = AIMessage.isInstance(message)
    ? message.tool_calls?.map(({ id, name, args }) => ({ id, name, args }))
    : undefined;
  const failed = member(message, "status") === "error";
  return {
    type: message.type,
    content: message.content,
    tool_calls: calls,
    tool_call_id: member(message, "tool_call_id"),
    failed,
  };
}

/** The origins of a conversation's calls that have results, and by id the replies of those that have none. */
function keptCalls(messages: readonly BaseMessage[]): { answered: string[]; open: Map<string, string> } {
  const answered: string[] = [];
  const open = new Map<string, string>();
  for (const message of messages) {
    const reply = member(message.response_metadata, REPLY_NAME);
    if (AIMessage.isInstance(message) && typeof reply === "string") {
      for (const { id } of message.tool_calls ?? []) if (id) open.set(id, reply);
    } else if (ToolMessage.isInstance(message) && open.has(message.tool_call_id)) {
      answered.push(originOf(String(open.get(message.tool_call_id)), message.tool_call_id));
      open.delete(message.tool_call_id);
    }
  }
  return { answered, open };
}

function mapMembers(value: object, convert: (item: unknown) => unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => convert(item));
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, convert(item)]));
}

function storedForm(value: unknown): unknown {
  if (BaseMessage.isInstance(value)) return { [MESSAGE]: asData(value.toDict()) };
  if (isCommand(value))
    return { [COMMAND]: storedForm({ update: value.update, goto: value.goto, graph: value.graph }) };
  return Array.isArray(value) || isPlainObject(value) ? mapMembers(value, storedForm) : asData(value);
}

/** A tool's message must answer the call that asks now, `callId`. */
function revived(value: unknown, callId?: string): unknown {
  if (!Array.isArray(value) && !isPlainObject(value)) return value;
  const command = member(value, COMMAND);
  if (isObject(command)) return new Command(revived(command, callId) as never);
  const stored = member(value, MESSAGE) as StoredMessage | undefined;
  if (!stored) return mapMembers(value, (item) => revived(item, callId));
  const answers = callId && stored.type === "tool" ? { tool_call_id: callId } : {};
  return mapStoredMessageToChatMessage({ ...stored, data: { ...stored.data, ...answers } });
}
