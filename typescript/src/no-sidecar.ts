/** Takes the place of sidecar.ts in a bundle for a runtime that can start no process. */

import { LedgerError } from "./errors.js";

export function startSidecar(): never {
  throw new LedgerError("unavailable", "this runtime can start no process", "use new Ledger({ url, token })");
}
