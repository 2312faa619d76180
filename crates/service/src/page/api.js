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

async function request(path, { signal, signer, ...options } = {}) {
  const headers = { "Content-Type": "application/json", "X-Ledger-Page": "1" };
  if (signer) headers["X-Ledger-Signer"] = signer;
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

/** Calls an operation. The members of `exact` are JSON text, sent as it is.
 * With a session's `signer`, it is refused if another tab has signed in under another name since. */
export async function call(method, members, { signal, exact, signer } = {}) {
  return parseReply(
    await request(`/v1/${method}`, { method: "POST", body: writeRequest(members, exact), signal, signer }),
  );
}

export const session = async (signal) => JSON.parse(await request("/session", { signal }));

export const signOut = () => request("/logout", { method: "POST", body: "{}" });
