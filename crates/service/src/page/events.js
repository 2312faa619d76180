// A job's events, from either end.

import { h, href } from "./dom.js";
import { dollars, number, preview, tokens } from "./format.js";
import { NEWEST_FIRST, OLDEST_FIRST, PAGE_ROWS, callHref, choices, empty, moment, pager, table } from "./parts.js";

const KINDS = new Map([
  [undefined, ["All", []]],
  ["runs", ["Runs", ["run.start", "run.resume", "run.interrupt", "run.crash", "run.end", "run.force", "run.takeover"]]],
  ["decisions", ["Holds and decisions", ["call.hold", "call.decision"]]],
  ["model", ["Model calls", ["model.reply"]]],
]);

function eventLine(event) {
  if (!["model.reply", "call.shared"].includes(event.type)) return preview(event.detail);
  const { model, usage, cost_usd: cost, job, tool, differs } = JSON.parse(event.detail);
  if (event.type === "model.reply") return [model, tokens(usage), cost && dollars(cost)].filter(Boolean).join(" · ");
  const lost = differs?.length ? `. Not applied: ${differs.join(", ")}` : "";
  return `${tool} did not run here: it got the receipt of job ${job}${lost}`;
}

export async function eventsTab(context, { job }) {
  const { kind, order, cursor } = context.parameters;
  const types = KINDS.get(kind)?.[1];
  const page = await context.read("job.events", { job, types, newest_first: !order, cursor, limit: PAGE_ROWS });
  const to = (changes) => href("job", { job, tab: "events", kind, order, ...changes });
  const kinds = [...KINDS].map(([name, [label]]) => [to({ kind: name }), name === kind, label]);
  const ends = [
    [to({ order: "first" }), Boolean(order), "From the start"],
    [to({ order: null }), !order, "Latest first"],
  ];
  const row = (event) => [
    number(event.seq),
    h("code", event.type),
    event.idempotency_key && h("a.row.name", { href: callHref(event) }, h("bdi", event.tool)),
    h("bdi.args.clamped", eventLine(event)),
    moment(event.at),
  ];
  return [
    h("div.toolbar", choices("chips", "Kind", kinds), choices("chips", "Which end", ends)),
    page.events.length
      ? table("events", ["No.", "Event", "Call", "Detail", "When"], page.events.map(row))
      : empty("No such events"),
    pager(context, page.next_cursor, order ? OLDEST_FIRST : NEWEST_FIRST),
  ];
}
