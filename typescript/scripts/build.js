// Checks the types and writes their declarations, then bundles: Node takes about a millisecond for each file that it imports.

import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
execFileSync("tsc", ["--emitDeclarationOnly"], { stdio: "inherit" });
await build({
  entryPoints: ["index", "testing", "ai", "langchain", "openai-agents", "sidecar", "no-sidecar"].map(
    (name) => `src/${name}.ts`,
  ),
  outdir: "dist",
  bundle: true,
  splitting: true,
  // A receipt holds the names of error classes.
  keepNames: true,
  format: "esm",
  platform: "node",
  target: "node20",
  packages: "external",
  external: ["#sidecar"],
  logLevel: "warning",
});
