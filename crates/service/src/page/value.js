// A recorded value, shown exactly.

import { excerpts, isLeaf, leavesOf, pathOf, stretches } from "./difference.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { cutValue, laidOut } from "./json.js";

/** A longer value is not coloured, which would take an element for each token. */
const COLOURED_CHARS = 50_000;
const LISTED = 10;

/** A string's line breaks are shown as their escapes, each followed by a real break. */
function withBreaks(string) {
  return string
    .split(/(\\.)/)
    .map((part, index) => (index % 2 ? h("span.escape", part, part === "\\n" && "\n") : part));
}

const marked = ([before, middle, after], shown = (text) => text) => [
  shown(before),
  middle !== undefined && [h("mark.difference", shown(middle)), shown(after)],
];

/** With `other`, what differs from that value is marked. */
export function valueBlock(text, other) {
  const cut = cutValue(text);
  if (cut) return h("pre.value", cut.start, h("span.cut", `… cut here; ${number(cut.bytes)} bytes in all`));
  const others = other && !cutValue(other) && leavesOf(other);
  const isLong = text.length > COLOURED_CHARS;
  if (isLong && !others) return h("pre.value", Array.from(laidOut(text), ([, piece]) => piece).join(""));
  const coloured = ([kind, piece, steps]) => {
    const shown = kind === "string" && !isLong ? withBreaks : undefined;
    const parts = others && isLeaf(kind) ? stretches(piece, others.get(pathOf(steps))) : [[piece]];
    const content = parts.map((stretch) => marked(stretch, shown));
    return kind === "plain" || isLong ? content : h(`span.json-${kind}`, content);
  };
  return h("pre.value", Array.from(laidOut(text), coloured));
}

/** The places where two values differ, so that nobody has to hunt for them. */
export function differenceList(text, older) {
  if ([text, older].some(cutValue)) return null;
  const [now, then] = [text, older].map(leavesOf);
  const paths = [...new Set([...now.keys(), ...then.keys()])].filter((path) => now.get(path) !== then.get(path));
  const cell = (leaf, other) =>
    h(
      "td",
      leaf
        ? excerpts(leaf, other)
            .slice(0, LISTED)
            .map((part) => h("div.value.excerpt", marked(part)))
        : h("span.dim", "absent"),
    );
  const row = (path) =>
    h(
      "tr",
      h("th", { scope: "row" }, h("code", path || "all")),
      cell(now.get(path), then.get(path)),
      cell(then.get(path), now.get(path)),
    );
  const headings = ["Where", "This call", "The earlier call"].map((title) => h("th", { scope: "col" }, title));
  return (
    paths.length > 0 && [
      h("table.differences", h("thead", h("tr", headings)), h("tbody", paths.slice(0, LISTED).map(row))),
      paths.length > LISTED && h("p.dim", `And ${number(paths.length - LISTED)} more, which are marked below.`),
    ]
  );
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
