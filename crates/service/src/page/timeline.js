// A page of a job's calls as a picture: a row for each call, a band for each run.

import { h, href } from "./dom.js";
import { clock, counted, dateAndClock, duration, number, statusOf, words } from "./format.js";
import { fraction, isPlain, layOut } from "./layout.js";
import {
  CALL_STATUSES,
  LISTING,
  NEWEST_FIRST,
  OLDEST_FIRST,
  callHref,
  callLine,
  choices,
  dot,
  empty,
  pager,
} from "./parts.js";

const ZONES = ["lead", "time", "gap"];
/** The share of a band that is kept free at its end, where a call with no outcome runs on. */
const TAIL = 0.1;
/** More bands and zones of notes than this need more room than a screen has, so the picture scrolls. */
const ZONES_THAT_FIT = 6;

const percent = (share) => `${(share * 100).toFixed(2)}%`;
const along = (run, at) => fraction(run, at) * (1 - TAIL);

const isWide = (runs) => runs.flatMap((run) => [...new Set(["time", ...run.used])]).length > ZONES_THAT_FIT;

function columnWidths(runs) {
  const weights = runs.map((run) => Math.sqrt(Math.max(1, run.to - run.from)));
  const widths = (run, index) => [
    run.used.has("lead") ? "var(--notes)" : "0",
    `minmax(var(--band), ${Math.max(1, (4 * weights[index]) / Math.max(...weights)).toFixed(2)}fr)`,
    run.used.has("gap") ? "var(--notes)" : index + 1 < runs.length ? "var(--gap)" : "0",
  ];
  return runs.flatMap(widths).join(" ");
}

function bar({ run, start, end, tone, unproven }) {
  const [left, right] = [along(run, start), end ? along(run, end) : 1];
  const how = end ? `${statusOf({ status: tone, unproven })} after ${duration(end - start)}` : tone === "running" ? "still running" : "cut off";
  const style = { left: percent(left), width: percent(right - left) };
  return h("span.bar", { "data-tone": unproven ? "in_doubt" : tone, style, title: `Run ${run.number}, ${clock(start)}: ${how}` });
}

function note({ run, zone, at, label, title }) {
  const tone = label === "asked" ? "awaiting_approval" : null;
  const attributes = { title: `${clock(at)}: ${title.slice(0, 300)}`, "data-tone": tone };
  if (zone !== "time") return h("span.tag.decision", attributes, label);
  return h("span.pin", { ...attributes, style: { left: percent(along(run, at)) } });
}

const replay = ({ run }) =>
  h("span.tag.replay", { title: `Run ${run.number} was given the receipt; the tool did not run` }, "replayed");

/** The row's marks in words, for those who do not see the picture. */
function told({ bars, notes, replays }) {
  const attempts = bars.map(
    (bar) => `run ${bar.run.number}: ${bar.end || bar.tone === "running" ? statusOf({ status: bar.tone, unproven: bar.unproven }) : "cut off"}`,
  );
  const steps = [
    ...attempts,
    ...notes.map((note) => note.label),
    ...replays.map(({ run }) => `replayed in run ${run.number}`),
  ];
  return steps.join("; ");
}

function callRow(row, columnOf) {
  const { call, bars, notes, replays } = row;
  const marks = [
    ...bars.map((mark) => [mark, bar]),
    ...notes.map((mark) => [mark, note]),
    ...replays.map((mark) => [mark, replay]),
  ];
  const cells = [...Map.groupBy(marks, ([mark]) => columnOf(mark.run, mark.zone))].map(([column, inCell]) =>
    h(
      `span.zone.${inCell[0][0].zone}`,
      { style: { "grid-column": column } },
      inCell.map(([mark, drawn]) => drawn(mark)),
    ),
  );
  const last = bars.at(-1);
  const outcome = call.unproven ? "may have acted" : words(call.status).replace("awaiting approval", "to approve");
  const took = call.status === "succeeded" && last?.end && last.tone === "succeeded";
  return h(
    "a.row.lane",
    { href: callHref(call), "aria-description": told(row) },
    h("span.label", dot(call.status), callLine(call)),
    h("span.track", cells),
    h(
      "span.outcome",
      { "data-tone": !took && (call.unproven ? "in_doubt" : call.status) },
      took ? duration(last.end - last.start) : outcome,
    ),
  );
}

function runHeading(run, columnOf) {
  const isPart = run.from > run.start || (!run.showsEnd && run.status !== "running");
  const length = run.used.has("time") && ` · ${duration(run.to - run.from)}${isPart ? " shown" : ""}`;
  const isToday = new Date(run.from).toDateString() === new Date().toDateString();
  return h(
    "span.run",
    { "data-tone": run.status, style: { "grid-column": `${columnOf(run, "lead")} / span 2` } },
    h("span", h("strong", `Run ${run.number}`), " ", h("span.state", run.status)),
    h(
      "span.dim",
      run.resumed ? "resumed · " : run.number > 1 && (run.isClean ? "clean · " : "new turn · "),
      (isToday ? clock : dateAndClock)(run.from),
      length,
    ),
  );
}

function gapHeading(run, next, columnOf) {
  if (!run.used.has("gap")) return null;
  const length = next?.number === run.number + 1 && duration(next.start - run.end);
  return h(
    "span.pause.dim",
    { style: { "grid-column": columnOf(run, "gap") } },
    h("span", "stopped"),
    h("span", length),
  );
}

function picture({ runs, rows }) {
  const columnOf = (run, zone) => runs.indexOf(run) * ZONES.length + ZONES.indexOf(zone) + 1;
  const band = (run) =>
    h(run.status === "crashed" && run.showsEnd ? "span.band.crash" : "span.band", {
      style: { "grid-column": `${columnOf(run, "lead")} / span 2` },
    });
  const headings = runs.map((run, index) => [runHeading(run, columnOf), gapHeading(run, runs[index + 1], columnOf)]);
  return h(
    isWide(runs) ? "div.card.timeline.wide" : "div.card.timeline",
    { style: { "--columns": columnWidths(runs) } },
    h(
      "div.lanes",
      h("div.lane.bands", h("span.track", runs.map(band))),
      h(
        "div.lane.head",
        h("span.label.dim", counted(rows.length, "call"), ", in the order asked for"),
        h("span.track", headings),
      ),
      rows.map((row) => callRow(row, columnOf)),
    ),
  );
}

function legend({ runs }) {
  const tones = { succeeded: "succeeded", failed: "failed", in_doubt: "may have acted", running: "running" };
  const bars = Object.entries(tones).map(([tone, text]) => h("span", h("span.bar", { "data-tone": tone }), text));
  const others = [h("span", h("span.pin"), "decision"), h("span", h("span.crash"), "crash")];
  return h(
    "p.legend",
    bars,
    others,
    h("span.aside", "Each run has its own time scale.", isWide(runs) && " Scroll sideways for the others."),
  );
}

function toolbar(context, job, pages) {
  const { status, order } = context.parameters;
  const to = (changes) => href("job", { job: job.job, status, order, ...changes });
  const present = CALL_STATUSES.filter((name) => job.counts[name] || name === status);
  const filter = (name) => [
    to({ status: name }),
    name === status,
    h("span.dot", { "data-tone": name }),
    `${number(job.counts[name])} ${words(name)}`,
  ];
  const ends = [
    [to({ order: "first" }), Boolean(order), "From the start"],
    [to({ order: null }), !order, "Latest calls"],
  ];
  return h(
    "div.toolbar",
    choices("chips", "Status", [[to({ status: null }), !status, "All"], ...present.map(filter)]),
    h(
      "div.cluster",
      pages && [choices("chips", "Which end", ends), pages],
      h("a.button", { href: href("search", { job: job.job }) }, "Search this job"),
    ),
  );
}

/** The events of each call that has more to tell than its row does. */
async function historiesOf(calls, read) {
  const eventsOf = async ({ idempotency_key }) => {
    const history = await read("call.get", { idempotency_key, max_value_chars: 1 });
    return [idempotency_key, history.events];
  };
  return new Map(await Promise.all(calls.filter((call) => !isPlain(call)).map(eventsOf)));
}

export async function timelineTab(context, job) {
  const { status, order, cursor } = context.parameters;
  // The counts on the filters are the current lineage's, so a filter keeps to it.
  const query = { ...LISTING, job: job.job, status, current_lineage: Boolean(status), newest_first: !order, cursor };
  const page = await context.read("call.query", query);
  const calls = order ? page.calls : page.calls.toReversed();
  const [hasEarlier, hasLater] = order ? [cursor, page.next_cursor] : [page.next_cursor, cursor];
  const covers = { start: !status && !hasEarlier, end: !status && !hasLater };
  const histories = await historiesOf(calls, context.read);
  const layout = layOut({ job, calls, histories, covers, now: Date.now() });
  const nothing = empty(
    status ? `No calls are ${words(status)}` : "No calls yet",
    "A call appears here as soon as it is asked for.",
  );
  const pages = () => pager(context, page.next_cursor, order ? OLDEST_FIRST : NEWEST_FIRST);
  return [toolbar(context, job, pages()), calls.length ? [picture(layout), legend(layout)] : nothing, pages()];
}
