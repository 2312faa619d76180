/** For a user's own tests. */

import { existsSync, mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Ledger } from "./ledger.js";
import { scopes } from "./scope.js";

export { assertCrashSafe, type DrillOptions } from "./drill.js";

/** A new ledger in a temporary folder, which `close` removes. It follows the `ledger.toml` of the working directory. */
export class TestLedger extends Ledger {
  readonly folder: string;
  /** Its file, for `LEDGER_DB`. */
  readonly db: string;

  constructor(options: { policy?: string } = {}) {
    const folder = mkdtempSync(join(tmpdir(), "tool-ledger-"));
    const db = join(folder, "ledger.db");
    const policy = options.policy ?? (existsSync("ledger.toml") ? "ledger.toml" : undefined);
    super({ db, home: folder, policy });
    this.folder = folder;
    this.db = db;
  }

  override async close(): Promise<void> {
    await super.close();
    await rm(this.folder, { recursive: true, force: true });
  }
}

/** Runs `fn` with no ledger: wrapped tools and models are plain functions, and `currentCall()` has a made-up key. */
export function unrecorded<T>(fn: () => T): T {
  const key = crypto.randomUUID().replaceAll("-", "");
  return scopes.run(
    { pretended: { idempotencyKey: key, downstreamKey: key, attempt: 1, signal: undefined, outputs: [] } },
    fn,
  );
}
