// The resume packet, as a model would get it now.

import { h } from "./dom.js";
import { copyButton, withCode } from "./parts.js";

/** The packet uses only headings, lists, paragraphs and code spans. */
function block(text) {
  const [, hashes, title] = /^(#{1,3}) (.*)$/s.exec(text) ?? [];
  if (hashes) return h(`h${hashes.length + 1}`, withCode(title));
  if (!text.startsWith("- ")) return h("p", withCode(text));
  return h(
    "ul",
    text.split("\n").map((line) => h("li", withCode(line.slice(2)))),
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
