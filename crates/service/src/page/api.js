// Requests to the service.

import { parseReply, writeRequest } from "./json.js";

const PATIENCE_MS = 60_000;

/** A refusal by the service, or `unreachable`. */
export class Problem extends Error {
  constructor({ code, message, hint }) {
    super(message);
    Object.assign(this, { code, hint });
  }
}

function problemOf(response, text) {
  if (response.headers.get("Content-Type")?.includes("problem+json")) {
    return new Problem(JSON.parse(text));
  }
  return new Problem({ code: "unreachable", message: `the answer was HTTP ${response.status}` });
}

async function request(path, { signal, ...options } = {}) {
  const headers = { "Content-Type": "application/json", "X-Ledger-Page": "1" };
  const limits = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)].filter(Boolean));
  let response, text;
  try {
    response = await fetch(path, { ...options, headers, signal: limits });
    text = await response.text();
  } catch {
    throw new Problem({ code: "unreachable", message: "the service did not answer" });
  }
  if (!response.ok) throw problemOf(response, text);
  return text;
}

/** Calls an operation. The members of `exact` are JSON text, sent as it is. */
export async function call(method, members, { signal, exact } = {}) {
  return parseReply(await request(`/v1/${method}`, { method: "POST", body: writeRequest(members, exact), signal }));
}

export const session = async () => JSON.parse(await request("/session"));

export const signOut = () => request("/logout", { method: "POST", body: "{}" });
