/** The way to a ledger: a `ledger rpc` process, or a service. */

import { LedgerError } from "./errors.js";

/** The version of the protocol that this package needs. */
export const PROTOCOL = 2;
/** Under the ledger's own limit, past which it could not say which request it refuses. */
export const MAX_VALUE_CHARS = 150 * 2 ** 20;

export interface Transport {
  /** `params` is JSON. An abort drops the answer, and is only for a request that changes nothing. */
  send<T>(method: string, params: string, signal?: AbortSignal): Promise<T>;
  /** The runs that were started through it have died with it. */
  readonly hasEnded: boolean;
  /** Its runs are live only while this package renews their leases. */
  readonly needsLeases: boolean;
  close(): Promise<void>;
}

export interface Fault {
  code: string;
  message: string;
  hint?: string | null;
  needs?: Need[];
}

/** A fact that the ledger wants found out. */
export interface Need {
  probe?: { probe: string; call: CallView; asked_at: string };
  liveness?: unknown;
}

/** A call as `call.query` shows it. */
export interface CallView {
  idempotency_key: string;
  downstream_key: string;
  job: string;
  tool: string;
  status: string;
  attempt: number;
  started_at: string;
  args: unknown;
  [member: string]: unknown;
}

export class NeedsEvidence extends LedgerError {
  readonly needs: Need[];

  constructor(fault: Fault, needs: Need[]) {
    super(fault.code, fault.message, fault.hint);
    this.needs = needs;
  }
}

export function errorOf(fault: Fault): LedgerError {
  return fault.needs?.length
    ? new NeedsEvidence(fault, fault.needs)
    : new LedgerError(fault.code, fault.message, fault.hint);
}

/** The params with more members, given as JSON without braces. */
export function withMembers(params: string, members: string): string {
  return params === "{}" ? `{${members}}` : `${params.slice(0, -1)},${members}}`;
}
