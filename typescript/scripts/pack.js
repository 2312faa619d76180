// Packs the built package, and a `ledger` binary as the package for one platform. Neither has an install script.
//
//   node scripts/pack.js BINARY FOLDER [PLATFORM-ARCH]

import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const TARGETS = ["linux-x64", "linux-arm64", "darwin-x64", "darwin-arm64"];

const [binary, destination, target = `${process.platform}-${process.arch}`] = process.argv.slice(2);
if (!destination || !TARGETS.includes(target)) {
  console.error(`usage: pack.js BINARY FOLDER [${TARGETS.join("|")}]`);
  process.exit(2);
}

const own = (path) => new URL(`../${path}`, import.meta.url);

function pack(manifest, files) {
  const folder = mkdtempSync(join(tmpdir(), `${manifest.name}-`));
  try {
    writeFileSync(join(folder, "package.json"), JSON.stringify(manifest, null, 2));
    for (const [name, source] of Object.entries({ ...files, LICENSE: own("../LICENSE") })) {
      cpSync(source, join(folder, name), { recursive: true, dereference: true });
    }
    execFileSync("npm", ["pack", "--silent", "--pack-destination", resolve(destination)], {
      cwd: folder,
      stdio: "inherit",
    });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const { devDependencies: _tools, scripts: _scripts, ...main } = JSON.parse(readFileSync(own("package.json"), "utf8"));
const { name, version, license } = main;
// They are named only here, so that working on the package never asks a registry for its own parts.
const optionalDependencies = Object.fromEntries(TARGETS.map((each) => [`${name}-${each}`, version]));
pack({ ...main, optionalDependencies }, { dist: own("dist"), "README.md": own("../docs/typescript.md") });

const [os, cpu] = target.split("-");
const description = `The ledger binary of ${name}, for ${target}`;
pack(
  {
    name: `${name}-${target}`,
    version,
    description,
    license,
    os: [os],
    cpu: [cpu],
    bin: { ledger: "ledger" },
    preferUnplugged: true,
  },
  { ledger: binary },
);
