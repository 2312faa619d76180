// Where two values differ, down to the character. Nothing here touches the DOM.

import { laidOut } from "./json.js";

/** A character, or an escape, which must not be torn. */
const UNIT = /\\u....|\\.|./gsu;
const CONTEXT_CHARS = 32;

export const isLeaf = (kind) => kind === "string" || kind === "literal";

export const pathOf = (steps) =>
  steps
    .map((step) => (Number.isInteger(step) ? `[${step}]` : `.${step.replace(/^"([\w-]+)"$/, "$1")}`))
    .join("")
    .replace(/^\./, "");

/** The JSON of each string, number and word in the value, by its path. */
export function leavesOf(text) {
  const leaves = new Map();
  for (const [kind, piece, steps] of laidOut(text)) if (isLeaf(kind)) leaves.set(pathOf(steps), piece);
  return leaves;
}

function linesOf(leaf) {
  const lines = [[]];
  for (const unit of leaf.match(UNIT)) {
    lines.at(-1).push(unit);
    if (unit === "\\n") lines.push([]);
  }
  return lines;
}

function compared(units, other) {
  const most = Math.min(units.length, other.length);
  let [start, end] = [0, 0];
  while (start < most && units[start] === other[start]) start++;
  while (start + end < most && units.at(-1 - end) === other.at(-1 - end)) end++;
  const part = (from, to) => units.slice(from, to).join("");
  if (start === units.length && start === other.length) return [part()];
  return [part(0, start), part(start, units.length - end), part(units.length - end)];
}

/** The leaf in stretches: each is what it shares with `other`, then perhaps what differs, and what it shares again. */
export function stretches(leaf, other) {
  // Half of a number would be read as another number.
  if (!leaf.startsWith('"') || !other?.startsWith('"')) return [leaf === other ? [leaf] : ["", leaf, ""]];
  const [lines, others] = [leaf, other].map(linesOf);
  if (lines.length !== others.length) return [compared(lines.flat(), others.flat())];
  return lines.map((line, index) => compared(line, others[index]));
}

/** Only the stretches that differ, with a little around them. */
export function excerpts(leaf, other) {
  const head = (text) => (text.length > CONTEXT_CHARS ? `${text.slice(0, CONTEXT_CHARS)}…` : text);
  const tail = (text) => (text.length > CONTEXT_CHARS ? `…${text.slice(-CONTEXT_CHARS)}` : text);
  const differing = stretches(leaf, other).filter((stretch) => stretch.length > 1);
  return differing.map(([before, middle, after]) => [tail(before), head(middle), head(after.replace(/\\n$/, ""))]);
}
