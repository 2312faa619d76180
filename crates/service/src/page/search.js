// Finds calls by their text and their columns, a call by its key, and jobs by name.

import { h, href } from "./dom.js";
import { callQuery, filterForm, filterParameters, refusedFilter } from "./filters.js";
import { preview } from "./format.js";
import { jobTable } from "./jobs.js";
import {
  LISTING,
  NEWEST_FIRST,
  callBadge,
  callHref,
  callLine,
  empty,
  heading,
  isUndecided,
  moment,
  pager,
  table,
} from "./parts.js";

/** The service searches a stretch of calls per request. After this many empty ones the user is asked. */
const STRETCHES = 4;
const JOBS_SHOWN = 5;

function callTable(calls) {
  const row = (call) => [
    h("a.row", { href: callHref(call) }, callLine(call)),
    callBadge(call),
    h("bdi.args", preview(call.error ?? call.result ?? "")),
    h("bdi.whole", call.job),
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
  if (!/^[0-9a-f]{8,64}$/i.test(text)) return [];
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
    findCalls(read, callQuery(filters), parameters.cursor),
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
    calls.some(isUndecided) &&
      context.session.may_decide.length > 0 &&
      h("p.pager", h("a.button", { href: href("settle", filters) }, "Settle many of these")),
    calls.length ? callTable(calls) : nothing,
    pager(context, page.next_cursor, NEWEST_FIRST),
  ];
}

export async function searchView(context) {
  const filters = filterParameters(context.parameters);
  const found = await results(context, filters).catch(refusedFilter);
  const form = filterForm(context, {
    button: "Search",
    placeholder: "Text in arguments, results or ids; a call's key; a job's name",
    hasFocus: !filters.text && !context.parameters.cursor,
  });
  return { title: "Search", body: [heading("Search"), form, found] };
}
