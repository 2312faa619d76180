// The jobs, by their last change.

import { h, href } from "./dom.js";
import { labelFilters, labelLinks, labelParameters, labelsOf } from "./filters.js";
import { capitalized, number, totalCalls, words } from "./format.js";
import {
  CALL_STATUSES,
  NEWEST_FIRST,
  PAGE_ROWS,
  WAITING,
  age,
  badge,
  choices,
  empty,
  heading,
  lastHeard,
  pager,
  table,
} from "./parts.js";

/** Offered among the statuses. */
const NEEDS_PERSON = "needs_person";
const TYPING_PAUSE_MS = 200;
const RUN_STATUSES = ["running", "crashed", "failed", "interrupted", "succeeded"];

function meter(counts) {
  const present = CALL_STATUSES.filter((status) => counts[status]);
  const label = present.map((status) => `${number(counts[status])} ${words(status)}`).join(", ") || "no calls";
  const share = (status) => h("span", { "data-tone": status, style: { "flex-grow": counts[status] } });
  return h("span.meter", { role: "img", "aria-label": label, title: label }, present.map(share));
}

function needs(counts) {
  const open = WAITING.filter((status) => counts[status]);
  return open.map((status) => h("span.tag", { "data-tone": status }, `${number(counts[status])} ${words(status)}`));
}

/** A label in it narrows the list that `parameters` choose. */
export function jobTable(jobs, parameters) {
  const row = (job) => [
    [
      h("a.row.name", { href: href("job", { job: job.job }) }, h("bdi.whole", job.job)),
      h("span.tags", labelLinks(job.labels, parameters)),
    ],
    [badge(job.status), lastHeard(job.heard_at)],
    h("span.tags", needs(job.counts)),
    h("span.with-meter", h("span", number(totalCalls(job.counts))), meter(job.counts)),
    number(job.runs),
    age(job.updated_at),
  ];
  return table("jobs", ["Job", "Status", "Needs a decision", "Calls", "Runs", "Updated"], jobs.map(row));
}

function nothing(parameters) {
  const title = parameters.status === NEEDS_PERSON ? "No job needs a person" : `No ${parameters.status ?? "such"} jobs`;
  if (Object.keys(parameters).length) return empty(title, h("a", { href: "#/jobs" }, "Show all jobs"));
  return empty(
    "No jobs yet",
    "A job appears here when its first run starts, as with ",
    h("code", "ledger run JOB -- COMMAND"),
    ".",
  );
}

/** Filters as one types. Its × is an input like any other. */
function nameFilter(context, chosen) {
  let timer;
  const apply = (text) => {
    if (context.signal.aborted) return;
    history.replaceState(history.state, "", href("jobs", { ...chosen, text }));
    // A failure is reported by the next refresh, which also tries again.
    context.refresh().catch(() => {});
  };
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_PAUSE_MS, target.value);
  };
  const label = "Filter by name";
  return h("input", {
    id: "name",
    type: "search",
    value: chosen.text,
    placeholder: label,
    "aria-label": label,
    "data-keep": "name",
    oninput,
  });
}

export async function jobsView(context) {
  const { status, text, cursor } = context.parameters;
  const chosen = { status, text, ...labelParameters(context.parameters) };
  const page = await context.read("job.list", {
    ...(status === NEEDS_PERSON ? { needs_person: true } : { status }),
    ...{ text: text?.trim(), cursor, labels: labelsOf(chosen), by_update: true, limit: PAGE_ROWS },
  });
  const filter = (wanted, ...label) => [href("jobs", { ...chosen, status: wanted }), wanted === status, label];
  const filters = [
    filter(undefined, "All"),
    filter(NEEDS_PERSON, "Needs a person"),
    ...RUN_STATUSES.map((name) => filter(name, h("span.dot", { "data-tone": name }), capitalized(name))),
  ];
  const body = [
    heading("Jobs"),
    h("div.toolbar", choices("chips", "Status", filters), nameFilter(context, chosen)),
    labelFilters(context),
    page.jobs.length ? jobTable(page.jobs, chosen) : nothing(context.parameters),
    pager(context, page.next_cursor, NEWEST_FIRST),
  ];
  return { title: "Jobs", body, live: true };
}
