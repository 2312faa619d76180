/** Records the OpenAI Agents SDK's computer tool: a call's actions as a write, and its screenshot as a read. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { AgentInputItem, Computer, ComputerTool, ComputerUseCallItem, ModelRequest } from "@openai/agents-core";
import { requireRun } from "./current.js";
import { LedgerError, printNotice } from "./errors.js";
import type { Execution } from "./execution.js";
import { type ModelCall, type OnHold, withNotice } from "./model-call.js";
import { Rule } from "./rules.js";
import type { RunState } from "./run-state.js";
import { member } from "./usage.js";

type Perform = <R>(callId: string, call: Omit<ModelCall<R>, "callId" | "stored" | "replayedFailure">) => Promise<R>;

/** What a model must know beside a call's output, which can only be a screenshot. */
interface Screen {
  note?: string | undefined;
  /** For a screenshot that was replayed. It gives nothing once the computer is disposed of. */
  retake?: (() => Promise<string | undefined>) | undefined;
  retaken?: string | undefined;
}

const ACTING = ["click", "doubleClick", "drag", "keypress", "type"];
const LOOKING = ["move", "scroll", "wait"];
/** Any look makes up for one that was cut off. */
const LOOK = new Rule("computer_screenshot", { effect: "read", ignoreFields: ["actions"] });
const RESUMED =
  "The job has been resumed since. No action was repeated, and this screenshot shows the screen as it is now.";

/** By the SDK's context, which is all that a computer is told of its call. */
export const computerCalls = new WeakMap<object, ComputerUseCallItem>();
/** The signal that the runner was given. */
export const runnerSignal = new AsyncLocalStorage<AbortSignal | undefined>();
/** By call id. */
const screens = new WeakMap<RunState, Map<unknown, Screen>>();

export function recordedComputerTool(tool: ComputerTool, onHold: () => OnHold, perform: Perform): ComputerTool {
  const disposers = new WeakMap<Computer, () => unknown>();
  return {
    ...tool,
    computer: {
      async create({ runContext }) {
        const given = tool.computer;
        const provider = typeof given === "function" ? { create: given } : "screenshot" in given ? undefined : given;
        const computer = provider ? await provider.create({ runContext }) : (given as Computer);
        const recorded = recordedComputer(computer, () => disposers.has(recorded), onHold, perform);
        disposers.set(recorded, () => provider?.dispose?.({ runContext, computer }));
        return recorded;
      },
      async dispose({ computer }) {
        const dispose = disposers.get(computer);
        disposers.delete(computer);
        await dispose?.();
      },
    },
  };
}

/** The SDK makes a call's actions one by one and then takes a screenshot, so they are put off until then. */
function recordedComputer(computer: Computer, isOpen: () => boolean, onHold: () => OnHold, perform: Perform): Computer {
  const putOff: { item: object; acts: boolean; make(): unknown }[] = [];
  let stop: { reply: string | undefined; callId: string; error: LedgerError } | undefined;

  async function answer(item: ComputerUseCallItem, take: () => Promise<string>): Promise<string> {
    // A call that was aborted never came to its screenshot.
    const steps = putOff.splice(0).filter((step) => step.item === item);
    const acts = steps.some((step) => step.acts);
    const { callId } = item;
    const run = requireRun("the computer was used");
    // Both of the calls below are this reply's.
    const taken = run.takeReply(callId);
    taken?.giveBack();
    const reply = taken?.key;
    // The SDK goes on to a reply's next call, which counts on the one that was held.
    if (stop && stop.reply === reply && stop.callId !== callId) throw stop.error;
    stop = undefined;
    const screen: Screen = { retake: async () => (isOpen() ? take() : undefined) };
    screens.set(run, (screens.get(run) ?? new Map()).set(callId, screen));
    const args = { actions: item.actions?.length ? item.actions : [item.action] };
    const call = { args, reply, onHold: onHold(), signal: runnerSignal.getStore(), failureIn: () => undefined };

    function tell(note: string): undefined {
      screen.note ??= note;
      printNotice(note);
    }
    async function act(execution: Execution): Promise<null> {
      for (const step of steps) {
        execution.call.signal?.throwIfAborted();
        await step.make();
        // A later action's error says nothing of this one.
        if (step.acts) execution.facts = { cancelled: true };
      }
      return null;
    }
    function takeNow(): Promise<string> {
      screen.retake = undefined;
      return take();
    }

    try {
      if (acts) {
        await perform<unknown>(callId, {
          ...call,
          tool: "computer",
          execute: act,
          replayed: (value, notice) => (notice || value ? tell(withNotice(notice ?? "It ran.", value)) : undefined),
          notRun: tell,
        });
      }
      const seen = await perform<unknown>(callId, {
        ...call,
        ...(acts && { args: { actions: [{ type: "screenshot" }] } }),
        tool: LOOK.tool,
        rule: LOOK,
        async execute(execution) {
          if (!acts) await act(execution);
          return { screenshot: await takeNow() };
        },
        replayed: (value) => value,
        notRun: tell,
      });
      return (member(seen, "screenshot") as string | undefined) ?? (await takeNow());
    } catch (error) {
      if (error instanceof LedgerError) stop = { reply, callId, error };
      throw error;
    }
  }

  return new Proxy(computer, {
    get(target, key) {
      const value = Reflect.get(target, key);
      if (typeof value !== "function" || key === "constructor") return value;
      return (...args: unknown[]) => {
        const make = () => value.apply(target, args);
        const item = computerCalls.get(args.at(-1) as object);
        if (item && key === "screenshot") return answer(item, async () => make());
        if (!item || ![...ACTING, ...LOOKING].includes(key as string)) return make();
        putOff.push({ item, acts: ACTING.includes(key as string), make });
      };
    },
  });
}

/** Each note becomes a message after the outputs of its call's reply. */
function withMessages(input: AgentInputItem[], noteOf: (callId: string) => string | undefined): AgentInputItem[] {
  const told: AgentInputItem[] = [];
  const due: AgentInputItem[] = [];
  for (const item of input) {
    if (!/_(result|output)$/.test(item.type ?? "")) told.push(...due.splice(0));
    told.push(item);
    if (item.type !== "computer_call_result") continue;
    const note = noteOf(item.callId);
    if (note) due.push({ role: "user", content: `The ledger says of computer call ${item.callId}:\n${note}` });
  }
  return [...told, ...due];
}

/** The request with what the ledger has said of its computer calls. */
export function withNotes(run: RunState, request: ModelRequest): ModelRequest {
  const known = screens.get(run);
  if (!known || typeof request.input === "string") return request;
  return { ...request, input: withMessages(request.input, (callId) => known.get(callId)?.note) };
}

/** Keeps a model that is really asked from taking a replayed screenshot for the present screen. */
export async function refreshed(run: RunState, request: ModelRequest): Promise<ModelRequest> {
  const known = screens.get(run);
  if (!known || typeof request.input === "string") return request;
  const latest = known.get(request.input.findLast((item) => item.type === "computer_call_result")?.callId);
  if (latest) latest.retaken ??= await latest.retake?.();
  const input = request.input.map((item): AgentInputItem => {
    if (item.type !== "computer_call_result") return item;
    const image = known.get(item.callId)?.retaken;
    return image ? { ...item, output: { ...item.output, data: `data:image/png;base64,${image}` } } : item;
  });
  return { ...request, input: withMessages(input, (callId) => known.get(callId)?.retaken && RESUMED) };
}
