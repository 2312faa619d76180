/** What this process keeps about a run, which its calls share. */

import type { Held } from "./errors.js";
import { type Members, objectText } from "./json.js";
import type { Ledger } from "./ledger.js";
import type { Run } from "./run.js";
import type { Transport } from "./transport.js";

/** A recorded reply whose tool calls may still come. */
interface Reply {
  key: string;
  json: string;
  taken: Set<string>;
}

const MAX_REPLIES = 256;

export class RunState {
  readonly ledger: Ledger;
  readonly runId: string;
  readonly job: string;
  /** Its own, even once that has ended: the run died with it. */
  readonly transport: Transport | Promise<Transport>;
  handle?: Run;
  signal: AbortSignal | undefined;
  /** The style that the caller named. */
  style: string | undefined;
  /** Under `ledger exec`, the key of the call that this program is. */
  parent: string | undefined;
  /** Whether it is for this process to end the run. */
  isOwned = false;
  /** Each settles once its call's outcome is on record. */
  readonly underWay = new Set<Promise<unknown>>();
  /** The calls that a model asked for and that are under way, with their replies' names. */
  readonly modelCalls = new Map<Promise<unknown>, string>();
  /** Keys of the calls that a framework paused, and will come back to. */
  readonly paused = new Set<string>();
  /** By agent, the ids of the calls that its last reply asked for and that its framework has not made. */
  readonly awaited = new Map<unknown, Set<string>>();
  /** By key, the holds that stopped an agent. */
  readonly holds = new Map<string, Held>();
  /** The origins that the ledger need not be told of again. */
  readonly knownOrigins = new Set<string>();
  readonly #replies: Reply[] = [];

  constructor(ledger: Ledger, transport: Transport | Promise<Transport>, job: string, runId: string) {
    this.ledger = ledger;
    this.transport = transport;
    this.job = job;
    this.runId = runId;
  }

  async send<T>(method: string, plain: Members = {}, encoded?: Record<string, string | undefined>): Promise<T> {
    return (await this.transport).send<T>(method, objectText({ run_id: this.runId, ...plain }, encoded));
  }

  track<T>(work: Promise<T>): Promise<T> {
    const forget = () => this.underWay.delete(settled);
    const settled: Promise<unknown> = work.then(forget, forget);
    this.underWay.add(settled);
    return work;
  }

  isFrameworkPaused(): boolean {
    return this.paused.size > 0 || [...this.awaited.values()].some((ids) => ids.size > 0);
  }

  rememberReply(key: string, json: string): void {
    if (this.#replies.push({ key, json, taken: new Set() }) > MAX_REPLIES) this.#replies.shift();
  }

  /** The latest reply that asked for this call. Each asks only once, since some providers number their calls from 0. */
  takeReply(callId: string): { key: string; giveBack(): void } | undefined {
    const quoted = JSON.stringify(callId);
    const reply = this.#replies.findLast(({ json, taken }) => !taken.has(callId) && json.includes(quoted));
    reply?.taken.add(callId);
    return reply && { key: reply.key, giveBack: () => reply.taken.delete(callId) };
  }
}
