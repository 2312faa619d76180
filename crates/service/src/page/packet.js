// The resume packet, as a model would get it now.

import { h } from "./dom.js";
import { copyButton } from "./parts.js";

/** A code span ends at a fence as long as the one that began it. All recorded text stands in one. */
const CODE_SPAN = /(?<!`)(`+)(?!`)(.*?[^`])\1(?!`)/s;

const inline = (line) => line.split(CODE_SPAN).map((part, index) => [part, null, h("code", part)][index % 3]);

/** The packet uses only headings, lists, paragraphs and code spans. */
function block(text) {
  const [, hashes, title] = /^(#{1,3}) (.*)$/s.exec(text) ?? [];
  if (hashes) return h(`h${hashes.length + 1}`, inline(title));
  if (!text.startsWith("- ")) return h("p", inline(text));
  return h(
    "ul",
    text.split("\n").map((line) => h("li", inline(line.slice(2)))),
  );
}

export async function packetTab(context, job) {
  const { markdown } = await context.read("job.packet", { job: job.job });
  return [
    h(
      "div.toolbar",
      h("p.dim", "What a model is told if it resumes this job now."),
      copyButton("Copy as Markdown", markdown),
    ),
    h(
      "article.card.padded.packet",
      markdown
        .trim()
        .split(/\n{2,}/)
        .map(block),
    ),
  ];
}
