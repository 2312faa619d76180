// A page of a job's calls as a picture: a row for each call, a band for each run.

import { h, href } from "./dom.js";
import {
  clock,
  counted,
  dateAndClock,
  dollars,
  duration,
  number,
  statusOf,
  tokens,
  totalCalls,
  words,
} from "./format.js";
import { askedAt, fraction, isPlain, layOut } from "./layout.js";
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

const MOST_REPLIES = 100;
const DEEPEST_INDENT = 4;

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
  const how = end
    ? `${statusOf({ status: tone, unproven })} after ${duration(end - start)}`
    : tone === "running"
      ? "still running"
      : "cut off";
  const style = { left: percent(left), width: percent(right - left) };
  return h("span.bar", {
    "data-tone": unproven ? "in_doubt" : tone,
    style,
    title: `Run ${run.number}, ${clock(start)}: ${how}`,
  });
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
    (bar) =>
      `run ${bar.run.number}: ${bar.end || bar.tone === "running" ? statusOf({ status: bar.tone, unproven: bar.unproven }) : "cut off"}`,
  );
  const steps = [
    ...attempts,
    ...notes.map((note) => note.label),
    ...replays.map(({ run }) => `replayed in run ${run.number}`),
  ];
  return steps.join("; ");
}

function callRow(row, columnOf) {
  const { call, bars, notes, replays, depth } = row;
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
    h(
      "span.label",
      { style: { "--depth": Math.min(depth, DEEPEST_INDENT) } },
      depth > 0 && h("span.dim.inside", { role: "img", "aria-label": "inside another call" }, "↳"),
      dot(call.unproven ? "in_doubt" : call.status),
      callLine(call),
    ),
    h("span.track", cells),
    h(
      "span.outcome",
      { "data-tone": !took && (call.unproven ? "in_doubt" : call.status) },
      took ? duration(last.end - last.start) : outcome,
    ),
  );
}

function replyRow({ reply, run, at }, columnOf) {
  const mark = h("span.pin.reply", {
    title: `${clock(at)}: the model replied`,
    style: { left: percent(along(run, at)) },
  });
  return h(
    "div.lane.model",
    h(
      "span.label",
      h("span.pin.reply"),
      h("span.call-line", h("bdi.tool", reply.model ?? "model"), " ", h("span.args", tokens(reply.usage))),
    ),
    h("span.track", h("span.zone.time", { style: { "grid-column": columnOf(run, "time") } }, mark)),
    h("span.outcome", reply.cost_usd ? dollars(reply.cost_usd) : ""),
  );
}

function turnRow({ turn, calls, cost, ...usage }) {
  const sums =
    calls > 0 && [counted(calls, "model call"), tokens(usage), cost && dollars(cost)].filter(Boolean).join(" · ");
  const name = turn.turn ? ["Turn ", h("bdi", turn.turn)] : `The turn of run ${turn.number}`;
  return h("div.turn", h("span", h("strong", name), " ", h("span.dim", sums)));
}

function runHeading(run, columnOf, isOfInterest) {
  const isPart = run.from > run.start || (!run.showsEnd && run.status !== "running");
  const length = run.used.has("time") && ` · ${duration(run.to - run.from)}${isPart ? " shown" : ""}`;
  const isToday = new Date(run.from).toDateString() === new Date().toDateString();
  return h(
    "span.run",
    {
      "data-tone": run.status,
      "data-of-interest": isOfInterest,
      style: { "grid-column": `${columnOf(run, "lead")} / span 2` },
    },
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

function picture({ runs, rows, ofInterest }) {
  const columnOf = (run, zone) => runs.indexOf(run) * ZONES.length + ZONES.indexOf(zone) + 1;
  const band = (run) =>
    h(run.status === "crashed" && run.showsEnd ? "span.band.crash" : "span.band", {
      style: { "grid-column": `${columnOf(run, "lead")} / span 2` },
    });
  const headings = runs.map((run, index) => [
    runHeading(run, columnOf, run === ofInterest),
    gapHeading(run, runs[index + 1], columnOf),
  ]);
  return h(
    isWide(runs) ? "div.card.timeline.wide" : "div.card.timeline",
    { style: { "--columns": columnWidths(runs) } },
    h(
      "div.lanes",
      h("div.lane.bands", h("span.track", runs.map(band))),
      h(
        "div.lane.head",
        h("span.label.dim", counted(rows.filter((row) => row.call).length, "call"), ", in the order asked for"),
        h("span.track", headings),
      ),
      rows.map((row) => (row.call ? callRow : row.reply ? replyRow : turnRow)(row, columnOf)),
    ),
  );
}

function legend({ runs, rows }) {
  const tones = { succeeded: "succeeded", failed: "failed", in_doubt: "may have acted", running: "running" };
  const bars = Object.entries(tones).map(([tone, text]) => h("span", h("span.bar", { "data-tone": tone }), text));
  const others = [h("span", h("span.pin"), "decision"), h("span", h("span.crash"), "crash")];
  return h(
    "p.legend",
    bars,
    others,
    rows.some((row) => row.reply) && h("span", h("span.pin.reply"), "model's reply"),
    h("span.aside", "Each run has its own time scale.", isWide(runs) && " Scroll sideways for the others."),
  );
}

function toolbar(context, job, pages) {
  const { status, order, run, earlier } = context.parameters;
  const to = (changes) => href("job", { job: job.job, status, order, earlier, ...changes });
  const count = (name) => job.counts[name] + ((earlier && job.earlier_counts?.[name]) || 0);
  const present = CALL_STATUSES.filter((name) => count(name) || name === status);
  const filter = (name) => [
    to({ status: name }),
    name === status,
    h("span.dot", { "data-tone": name }),
    `${number(count(name))} ${words(name)}`,
  ];
  const ofRun = run ? [[to({ run }), true, `Run ${job.runs.findIndex((it) => it.run_id === run) + 1}`]] : [];
  const ends = [
    [to({ order: "first", run }), Boolean(order), "From the start"],
    [to({ order: null, run }), !order, "Latest calls"],
  ];
  return h(
    "div.toolbar",
    choices("chips", "Status", [[to({ status: null }), !status && !run, "All"], ...ofRun, ...present.map(filter)]),
    h(
      "div.cluster",
      pages && [choices("chips", "Which end", ends), pages],
      h("a.button", { href: href("search", { job: job.job }) }, "Search this job"),
    ),
  );
}

/** The job's figures count from its last clean start, and so does the timeline unless it is asked not to. */
function cleanStartNote({ parameters: { earlier } }, job) {
  if (!job.earlier_runs) return null;
  const what = `${counted(job.earlier_runs, "run")} with ${counted(totalCalls(job.earlier_counts ?? {}), "call")}`;
  const toggle = h(
    "a",
    { href: href("job", { job: job.job, earlier: !earlier && "1" }) },
    earlier ? "Leave them out" : "Show them too",
  );
  return h(
    "p.dim.clean-start",
    `${earlier ? "This includes" : "This leaves out"} ${what} from before the clean start. `,
    toggle,
  );
}

/** The events of each call that has more to tell than its row does. */
async function historiesOf(calls, read) {
  const eventsOf = async ({ idempotency_key }) => {
    // A call that was only ever held may have been removed meanwhile.
    const history = await read("call.get", { idempotency_key, max_value_chars: 1 }).catch((problem) =>
      problem.code === "not_found" ? {} : Promise.reject(problem),
    );
    return [idempotency_key, history.events];
  };
  return new Map(await Promise.all(calls.filter((call) => !isPlain(call)).map(eventsOf)));
}

/** The model's calls that belong on a page: each stands before the next call of a tool that was asked for. */
async function repliesAmong({ read, parameters: { order, cursor } }, query, page, histories) {
  const neighbours = page.next_cursor
    ? (await read("call.query", { ...query, cursor: page.next_cursor, limit: 1 })).calls
    : [];
  const all = new Map([...histories, ...(await historiesOf(neighbours, read))]);
  const after = (call) => call && new Date(askedAt(call, all.get(call.idempotency_key)) + 1).toISOString();
  const [near, far] = [after(cursor && page.calls[0]), after(neighbours[0])];
  const range = order ? { since: near, until: far } : { since: far, until: near, newest_first: true };
  const found = await read("job.events", { job: query.job, types: ["model.reply"], ...range, limit: MOST_REPLIES });
  return { replies: order ? found.events : found.events.toReversed(), hasMore: Boolean(found.next_cursor) };
}

export async function timelineTab(context, job) {
  const { status, order, cursor, run, earlier } = context.parameters;
  const leftOut = earlier || run ? 0 : (job.earlier_runs ?? 0);
  const query = { ...LISTING, job: job.job, status, run_id: run, current_lineage: leftOut > 0, newest_first: !order };
  const page = await context.read("call.query", { ...query, cursor });
  const calls = order ? page.calls : page.calls.toReversed();
  const [hasEarlier, hasLater] = order ? [cursor, page.next_cursor] : [page.next_cursor, cursor];
  const covers = { start: !status && !hasEarlier, end: !status && !hasLater };
  const histories = await historiesOf(calls, context.read);
  const hasReplies = (job.model.calls > 0 || earlier) && !status && !run;
  const { replies = [], hasMore } = hasReplies ? await repliesAmong(context, query, page, histories) : {};
  const layout = layOut({ job, calls, histories, replies, covers, leftOut, wanted: run, now: Date.now() });
  const nothing = empty(
    status ? `No calls are ${words(status)}` : run ? "That run executed no call" : "No calls yet",
    "A call appears here as soon as it is asked for.",
  );
  const allReplies = h(
    "a",
    { href: href("job", { job: job.job, tab: "events", kind: "model" }) },
    "The events have all of them.",
  );
  const pages = () => pager(context, page.next_cursor, order ? OLDEST_FIRST : NEWEST_FIRST);
  return [
    toolbar(context, job, pages()),
    !run && cleanStartNote(context, job),
    layout.rows.length ? [picture(layout), legend(layout)] : nothing,
    hasMore && h("p.dim", `Only ${MOST_REPLIES} of the model's calls are drawn and summed here. `, allReplies),
    pages(),
  ];
}
