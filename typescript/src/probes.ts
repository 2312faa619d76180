/** Asks functions whether cut-off calls happened. */

import { decodeLeniently, isError, tryEncode } from "./codec.js";
import { printNotice } from "./errors.js";
import type { Members } from "./json.js";
import { type Need, NeedsEvidence, type Transport, withMembers } from "./transport.js";

/** A probe's yes, with the result that the call's replay returns. */
export class Happened<R = unknown> {
  readonly result: R;

  constructor(result: R) {
    this.result = result;
  }
}

/** What a probe is asked about. Secret fields among `args` are digests. */
export interface CutOffCall<A = Members> {
  idempotencyKey: string;
  /** The key that the attempt was given to pass on. */
  downstreamKey: string;
  job: string;
  tool: string;
  attempt: number;
  startedAt: Date;
  args: A;
}

/** `Happened` or true, false if it did not happen, undefined or null if the probe cannot tell. */
export type Finding<R = unknown> = Happened<R> | boolean | undefined | null;
export type Probe<A = Members, R = unknown> = (call: CutOffCall<A>) => Finding<R> | Promise<Finding<R>>;

/** By the name that a tool's rule gives. */
export const probes = new Map<string, Probe>();

async function report({ probe, call, asked_at }: NonNullable<Need["probe"]>): Promise<Members> {
  let finding: unknown;
  try {
    finding = await probes.get(probe)?.({
      idempotencyKey: call.idempotency_key,
      downstreamKey: call.downstream_key,
      job: call.job,
      tool: call.tool,
      attempt: call.attempt,
      startedAt: new Date(call.started_at),
      args: decodeLeniently(call.args) as Members,
    });
  } catch (error) {
    // Only the class: a message can quote a secret, and only the ledger knows how to mask one.
    printNotice(`the probe of ${call.tool} cannot tell: it threw ${isError(error) ? error.name : typeof error}`);
  }
  const happened = finding === true || finding instanceof Happened;
  if (!happened && finding !== false && finding != null) {
    printNotice(`the probe of ${call.tool} must return new Happened(result), true, false or undefined`);
  }
  return {
    idempotency_key: call.idempotency_key,
    attempt: call.attempt,
    asked_at,
    answer: happened ? "yes" : finding === false ? "no" : "cannot_tell",
    output: (finding instanceof Happened && tryEncode(finding.result)) || "",
  };
}

/** Sends a request, and again with the probes' answers for as long as the ledger asks for some. */
export async function sendWithProbes<T>(transport: Transport, method: string, params: string): Promise<T> {
  const evidence = { probes: [] as Members[], processes: [] as unknown[] };
  for (;;) {
    try {
      return await transport.send<T>(method, withMembers(params, `"evidence":${JSON.stringify(evidence)}`));
    } catch (error) {
      if (!(error instanceof NeedsEvidence)) throw error;
      for (const need of error.needs) {
        if (need.probe) evidence.probes.push(await report(need.probe));
        // Only a service asks for the rest. With `fetch` alone, no process or file can be looked at.
        else if (need.liveness) evidence.processes.push([need.liveness, "unknown"]);
        else return transport.send<T>(method, params);
      }
    }
  }
}
