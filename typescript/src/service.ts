/** A service, reached with `fetch` alone. A request is sent again until it is answered, which its id makes safe. */

import { messageOf } from "./codec.js";
import { causesOf, LedgerError } from "./errors.js";
import { isObject, parse } from "./json.js";
import { errorOf, type Fault, PROTOCOL, type Transport, withMembers } from "./transport.js";
import { anySignal, sleep } from "./waiting.js";

/** Longer than the service's own limit for an answer. */
const ANSWER_TIMEOUT_MS = 40_000;
const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 500;

export interface ServiceOptions {
  /** The address of `ledger serve`. */
  url: string;
  token?: string | undefined;
  /** How long a request is sent again. The default is 20 s, and an outcome gets three times as long. */
  retryMs?: number;
  fetch?: typeof fetch;
}

export class Service implements Transport {
  readonly hasEnded = false;
  readonly needsLeases = true;
  readonly #url: string;
  readonly #options: ServiceOptions;

  constructor(options: ServiceOptions) {
    const url = URL.canParse(options.url) ? new URL(options.url) : undefined;
    if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password) {
      throw new LedgerError("invalid_params", "`url` must be a service's http(s) address, with no password in it");
    }
    if (url.protocol === "http:" && !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname)) {
      throw new LedgerError(
        "invalid_params",
        `${url.hostname} is beyond loopback, where plain HTTP would expose the token`,
      );
    }
    if (!/^[!-~]+$/.test(options.token ?? "")) {
      throw new LedgerError(
        "invalid_params",
        "a service needs a `token`, with no white space",
        "see `ledger token create`",
      );
    }
    this.#url = `${url.origin}${url.pathname.replace(/\/$/, "")}`;
    this.#options = options;
  }

  async send<T>(method: string, params: string, signal?: AbortSignal): Promise<T> {
    const body = withMembers(params, `"protocol":${PROTOCOL},"request_id":"${crypto.randomUUID()}"`);
    // An outcome that is not recorded leaves its call in doubt, so it is worth more.
    const patience = (this.#options.retryMs ?? 20_000) * (method === "call.finish" ? 3 : 1);
    let deadline: number | undefined;
    for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(LONGEST_PAUSE_MS, pause * 2)) {
      try {
        return (await this.#post(method, body, signal)) as T;
      } catch (error) {
        signal?.throwIfAborted();
        deadline ??= Date.now() + patience;
        const mayPass = error instanceof LedgerError && ["busy", "unavailable"].includes(error.code);
        if (!mayPass || Date.now() >= deadline) throw error;
      }
      // Spread out, so that a restarted service is not met by all its callers at once.
      await sleep(pause * (0.5 + Math.random() / 2), signal);
    }
  }

  async close(): Promise<void> {}

  async #post(method: string, body: string, signal: AbortSignal | undefined): Promise<unknown> {
    let response: Response;
    let text: string;
    try {
      response = await (this.#options.fetch ?? fetch)(`${this.#url}/v1/${encodeURIComponent(method)}`, {
        method: "POST",
        headers: { authorization: `Bearer ${this.#options.token}`, "content-type": "application/json" },
        body,
        // A redirect could lead anywhere, and turns a POST into a GET.
        redirect: "manual",
        signal: anySignal([signal, AbortSignal.timeout(ANSWER_TIMEOUT_MS)]) ?? null,
      });
      text = await response.text();
    } catch (cause) {
      throw new LedgerError("unavailable", `${this.#url} did not answer: ${messageOf(causesOf(cause).at(-1))}`);
    }
    const answer = /json/.test(response.headers.get("content-type") ?? "") ? tryParse(text) : undefined;
    if (response.ok && isObject(answer)) return answer;
    if (isObject(answer) && typeof answer.code === "string") throw errorOf(answer as unknown as Fault);
    // A proxy's answer while the service restarts.
    const code = response.status >= 500 || response.status === 429 ? "unavailable" : "invalid_request";
    const message = `${this.#url} answered ${response.status}, and not as a ledger does`;
    throw new LedgerError(code, message, "check that this is the address of `ledger serve`");
  }
}

function tryParse(text: string): unknown {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}
