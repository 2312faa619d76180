// Finds calls by their text and their columns, a call by its key, and jobs by name.

import { h, href } from "./dom.js";
import { preview, words } from "./format.js";
import { jobTable } from "./jobs.js";
import {
  CALL_STATUSES,
  LISTING,
  NEWEST_FIRST,
  callBadge,
  callHref,
  callLine,
  empty,
  heading,
  moment,
  pager,
  problemBox,
  table,
} from "./parts.js";

const FILTERS = ["text", "job", "tool", "status", "effect", "since", "until"];
const EFFECTS = ["read", "idempotent", "write", "once"];
/** The service searches a stretch of calls per request. After this many empty ones the user is asked. */
const STRETCHES = 4;
const JOBS_SHOWN = 5;

function searchForm(context, isBlank) {
  const given = context.parameters;
  const field = (label, control) => h("label.field", h("span", label), control);
  const input = (name, placeholder) =>
    h("input", { id: name, name, value: given[name], placeholder, spellcheck: "false" });
  const option = (name, value) => h("option", { value, selected: given[name] === value }, words(value));
  const select = (name, values) =>
    h(
      "select",
      { id: name, name },
      h("option", { value: "" }, "any"),
      values.map((value) => option(name, value)),
    );
  const onsubmit = (event) => {
    event.preventDefault();
    context.show(href("search", Object.fromEntries(new FormData(event.target))));
  };
  const text = {
    id: "text",
    name: "text",
    type: "search",
    value: given.text,
    "data-focus": isBlank,
    "aria-label": "Text to find",
  };
  return h(
    "form.search",
    { role: "search", onsubmit },
    h(
      "div.query",
      h("input", { ...text, placeholder: "Text in arguments, results or ids; a call's key; a job's name" }),
      h("button.primary", "Search"),
    ),
    h(
      "div.filters",
      field("Job", input("job", "exact name")),
      field("Tool", input("tool", "send_*")),
      field("Status", select("status", CALL_STATUSES)),
      field("Effect", select("effect", EFFECTS)),
      field("Since", input("since", "2h, or a date in UTC")),
      field("Until", input("until", "now")),
    ),
  );
}

function callTable(calls) {
  const row = (call) => [
    h("a.row", { href: callHref(call) }, callLine(call)),
    callBadge(call),
    h("bdi.args", preview(call.error ?? call.result ?? "")),
    h("bdi", call.job),
    moment(call.started_at),
  ];
  return table("calls", ["Call", "Status", "Outcome", "Job", "Started"], calls.map(row));
}

async function findCalls(read, filters, cursor) {
  let page = { calls: [], next_cursor: cursor };
  for (let stretch = 0; stretch < STRETCHES; stretch++) {
    page = await read("call.query", { ...LISTING, ...filters, newest_first: true, cursor: page.next_cursor });
    if (page.calls.length || !page.next_cursor) break;
  }
  return page;
}

/** The call whose key starts with the text, if just one does. */
async function findByKey(read, text) {
  if (!/^[0-9a-f]{8,64}$/.test(text)) return [];
  try {
    return [(await read("call.get", { idempotency_key: text, max_value_chars: LISTING.max_value_chars })).call];
  } catch (problem) {
    if (["not_found", "ambiguous"].includes(problem.code)) return [];
    throw problem;
  }
}

async function results(context, filters) {
  const { read, parameters } = context;
  const text = !parameters.cursor && Object.keys(filters).length === 1 && filters.text?.trim();
  const [page, byKey, { jobs, next_cursor: moreJobs }] = await Promise.all([
    findCalls(read, filters, parameters.cursor),
    text ? findByKey(read, text) : [],
    text ? read("job.list", { text, limit: JOBS_SHOWN }) : { jobs: [] },
  ]);
  const calls = [...byKey, ...page.calls.filter((call) => call.idempotency_key !== byKey[0]?.idempotency_key)];
  const nothing = page.next_cursor
    ? empty(
        "No match so far",
        "Older calls have not been searched yet. Go on with Older, or narrow the search by job or time.",
      )
    : empty(parameters.cursor ? "No more calls match" : "No calls match", "Try fewer filters, or a shorter text.");
  return [
    jobs.length > 0 && [
      h("h2", "Jobs"),
      jobTable(jobs),
      moreJobs && h("a", { href: href("jobs", { text }) }, "All matching jobs"),
      h("h2", "Calls"),
    ],
    calls.length ? callTable(calls) : nothing,
    pager(context, page.next_cursor, NEWEST_FIRST),
  ];
}

export async function searchView(context) {
  const filters = Object.fromEntries(
    FILTERS.map((name) => [name, context.parameters[name]]).filter(([, value]) => value),
  );
  // A filter that the service refuses leaves the form in place, to be corrected.
  const refused = (problem) =>
    ["invalid_params", "too_large"].includes(problem.code) ? problemBox(problem) : Promise.reject(problem);
  const found = await results(context, filters).catch(refused);
  return {
    title: "Search",
    body: [heading("Search"), searchForm(context, !filters.text && !context.parameters.cursor), found],
  };
}
