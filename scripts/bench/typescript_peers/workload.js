// What every peer does. As a program, `PEER SCENARIO COUNT` runs one scenario in the current folder, and prints its seconds.
// A peer is a module with `open(tool, padding)`, which returns `job(name, calls)`. It is imported once the clock has started.

const JOBS = 32;
export const PADDING = "x".repeat(180);

const letters = Array.from({ length: 4096 }, () => Math.floor(Math.random() * 16).toString(16)).join("");

/** 200 B in, 1 KiB out. */
export async function tool({ index }) {
  return letters.slice(index % 3072, (index % 3072) + 1024);
}

if (process.argv[1] === import.meta.filename) {
  const [name, scenario, count] = process.argv.slice(2);
  let began = performance.now();
  const job = await (await import(`./${name}.js`)).open(tool, PADDING);
  await job(`first-${process.pid}`, 1);
  if (scenario !== "start") {
    began = performance.now();
    const jobs = Array.from(
      { length: scenario === "concurrent" ? JOBS : 1 },
      (_, index) => `job-${process.pid}-${index}`,
    );
    await Promise.all(jobs.map((each) => job(each, Number(count))));
  }
  console.log((performance.now() - began) / 1000);
  process.exit(0);
}
