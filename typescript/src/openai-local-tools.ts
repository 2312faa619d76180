/** Records the OpenAI Agents SDK's shell, patch and computer tools, which it runs here but not as function tools. */

import type {
  Agent,
  ApplyPatchOperation,
  ApplyPatchResult,
  Editor,
  ModelRequest,
  Shell,
  ShellResult,
  Tool,
} from "@openai/agents-core";
import { asData } from "./codec.js";
import { requireRun } from "./current.js";
import { LedgerError } from "./errors.js";
import { type ModelCall, type OnHold, performModelCall, textOf, withNotice } from "./model-call.js";
import { computerCalls, recordedComputerTool } from "./openai-computer.js";
import type { RunState } from "./run-state.js";
import { member } from "./usage.js";

/** By the action or operation, which is all that such a tool is given. */
const callIds = new WeakMap<object, string>();
/** By call id, the holds and faults that the SDK has made into a tool's result. */
const stops = new WeakMap<RunState, Map<unknown, LedgerError>>();
const recordedTools = new WeakMap<Tool, Tool>();

export function watchCallIds(agent: Agent): void {
  agent.on("agent_tool_start", (context, _tool, { toolCall }) => {
    if (toolCall.type === "computer_call") computerCalls.set(context, toolCall);
    if (toolCall.type === "shell_call") callIds.set(toolCall.action, toolCall.callId);
    if (toolCall.type === "apply_patch_call") callIds.set(toolCall.operation, toolCall.callId);
  });
  agent.on("agent_tool_end", (context, tool) => {
    if (tool.type === "computer") computerCalls.delete(context);
  });
}

/** Stops the agent before its model is given such a result. */
export function throwIfStopped(run: RunState, { input }: ModelRequest): void {
  const stopped = stops.get(run);
  if (!stopped?.size || typeof input === "string") return;
  for (const item of input) {
    const error = stopped.get(member(item, "callId"));
    if (error) throw error;
  }
}

async function perform<R>(
  callId: string | undefined,
  call: Omit<ModelCall<R>, "callId" | "stored" | "replayedFailure">,
): Promise<R> {
  const run = requireRun(`${call.tool} was called`);
  stops.get(run)?.delete(callId);
  try {
    return await performModelCall<R>({ ...call, callId, stored: asData, replayedFailure: (shown) => shown as R });
  } catch (error) {
    if (callId && error instanceof LedgerError) {
      stops.set(run, (stops.get(run) ?? new Map()).set(callId, error));
    }
    throw error;
  }
}

function recordedShell(tool: string, shell: Shell, onHold: () => OnHold): Shell {
  const exited = (exitCode: number, stdout: string, stderr: string): ShellResult => ({
    output: [{ stdout, stderr, outcome: { type: "exit", exitCode } }],
  });
  return {
    run: (action) =>
      perform<ShellResult>(callIds.get(action), {
        tool,
        args: { command: action.commands.join("\n") },
        onHold: onHold(),
        execute: async () => shell.run(action),
        failureIn({ output = [] }, execution) {
          const failed = output.filter(({ outcome }) => outcome.type === "timeout" || outcome.exitCode);
          if (failed.length === 0) return undefined;
          const text = failed.map(({ stdout, stderr }) => stderr || stdout).join("\n");
          const cancelled = failed.some(({ outcome }) => outcome.type === "timeout");
          execution.facts = { cancelled, exit_code: member(failed.at(-1)?.outcome, "exitCode") };
          return text;
        },
        replayed(value, notice) {
          const { output: [first, ...rest] = [] } = (value ?? {}) as Partial<ShellResult>;
          if (!first) return exited(0, notice ? withNotice(notice, value) : textOf(value), "");
          const stdout = notice ? withNotice(notice, first.stdout) : first.stdout;
          return { ...(value as ShellResult), output: [{ ...first, stdout }, ...rest] };
        },
        notRun: (text) => exited(1, "", text),
      }),
  };
}

function recordedEditor(tool: string, editor: Editor, onHold: () => OnHold): Editor {
  const edit =
    (method: keyof Editor) =>
    (operation: ApplyPatchOperation, ...rest: []) =>
      perform<ApplyPatchResult | undefined>(callIds.get(operation), {
        tool,
        args: { ...operation },
        onHold: onHold(),
        async execute(execution) {
          execution.facts = { local: true };
          return (await editor[method](operation as never, ...rest)) ?? undefined;
        },
        failureIn: (result) => (result?.status === "failed" ? (result.output ?? "") : undefined),
        replayed(value, notice) {
          const result = (typeof value === "string" ? { output: value } : value) as ApplyPatchResult | undefined;
          return notice ? { output: withNotice(notice, result?.output) } : result;
        },
        notRun: (output) => ({ status: "failed", output }),
      });
  return { createFile: edit("createFile"), updateFile: edit("updateFile"), deleteFile: edit("deleteFile") };
}

/** Nothing for a tool of another kind, or a hosted shell. */
export function recordedLocalTool(tool: Tool, onHold: () => OnHold): Tool | undefined {
  // The SDK tells a tool by its identity, so each gets one wrapper.
  if (recordedTools.has(tool)) return recordedTools.get(tool);
  if (tool.type === "shell" && tool.shell) {
    recordedTools.set(tool, { ...tool, shell: recordedShell(tool.name, tool.shell, onHold) });
  } else if (tool.type === "apply_patch") {
    recordedTools.set(tool, { ...tool, editor: recordedEditor(tool.name, tool.editor, onHold) });
  } else if (tool.type === "computer") {
    recordedTools.set(tool, recordedComputerTool(tool, onHold, perform));
  }
  return recordedTools.get(tool);
}
