import { run, tool } from "tool-ledger";

export function open(body, padding) {
  const recorded = tool("tool", body);
  return (name, calls) =>
    run(name, async () => {
      for (let index = 0; index < calls; index++) await recorded({ index, padding });
    });
}
