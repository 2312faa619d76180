// A recorded value, shown exactly.

import { h } from "./dom.js";
import { number } from "./format.js";
import { cutValue, laidOut } from "./json.js";

/** A longer value is not coloured, which would take an element for each token. */
const COLOURED_CHARS = 50_000;

/** A string's line breaks are shown as their escapes, each followed by a real break. */
function withBreaks(string) {
  return string
    .split(/(\\.)/)
    .map((part, index) => (index % 2 ? h("span.escape", part, part === "\\n" && "\n") : part));
}

export function valueBlock(text) {
  const cut = cutValue(text);
  if (cut) return h("pre.value", cut.start, h("span.cut", `… cut here; ${number(cut.bytes)} bytes in all`));
  const pieces = [...laidOut(text)];
  if (text.length > COLOURED_CHARS) return h("pre.value", pieces.map(([, piece]) => piece).join(""));
  const coloured = ([kind, piece]) =>
    kind === "plain" ? piece : h(`span.json-${kind}`, kind === "string" ? withBreaks(piece) : piece);
  return h("pre.value", pieces.map(coloured));
}

/** What a command printed, as the text that it is. Null for output that is binary or stored apart. */
export function commandOutput(text) {
  const { exit_code: code, stdout, stderr } = JSON.parse(text) ?? {};
  if (typeof stdout !== "string" || typeof stderr !== "string") return null;
  const stream = (name, printed) => printed !== "" && [h("p.dim", name), h("pre.value", printed)];
  return [
    h("p", code === null ? "No exit code" : `Exit code ${code}`),
    stream("stdout", stdout),
    stream("stderr", stderr),
  ];
}
