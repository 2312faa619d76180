// The jobs, by status.

import { h, href } from "./dom.js";
import { capitalized, number, totalCalls, words } from "./format.js";
import { CALL_STATUSES, NEWEST_FIRST, PAGE_ROWS, age, badge, choices, empty, heading, pager, table } from "./parts.js";

const RUN_STATUSES = ["running", "crashed", "failed", "interrupted", "succeeded"];

function meter(counts) {
  const present = CALL_STATUSES.filter((status) => counts[status]);
  const label = present.map((status) => `${number(counts[status])} ${words(status)}`).join(", ") || "no calls";
  const share = (status) => h("span", { "data-tone": status, style: { "flex-grow": counts[status] } });
  return h("span.meter", { role: "img", "aria-label": label, title: label }, present.map(share));
}

function needs(counts) {
  const open = ["in_doubt", "awaiting_approval"].filter((status) => counts[status]);
  return open.map((status) => h("span.tag", { "data-tone": status }, `${number(counts[status])} ${words(status)}`));
}

export function jobTable(jobs) {
  const row = (job) => [
    h("a.row.name", { href: href("job", { job: job.job }), title: job.job }, h("bdi", job.job)),
    badge(job.status),
    h("span.tags", needs(job.counts)),
    h("span.with-meter", h("span", number(totalCalls(job.counts))), meter(job.counts)),
    number(job.runs),
    age(job.updated_at),
  ];
  return table("jobs", ["Job", "Status", "Needs a decision", "Calls", "Runs", "Updated"], jobs.map(row));
}

function nothing({ status, text }) {
  if (status || text) return empty(`No ${status ?? "such"} jobs`, h("a", { href: "#/jobs" }, "Show all jobs"));
  return empty(
    "No jobs yet",
    "A job appears here when its first run starts, as with ",
    h("code", "ledger run JOB -- COMMAND"),
    ".",
  );
}

export async function jobsView(context) {
  const { status, text, cursor } = context.parameters;
  const page = await context.read("job.list", { status, text, cursor, limit: PAGE_ROWS });
  const filter = (wanted, ...label) => [href("jobs", { status: wanted, text }), wanted === status, label];
  const filters = [
    filter(undefined, "All"),
    ...RUN_STATUSES.map((name) => filter(name, h("span.dot", { "data-tone": name }), capitalized(name))),
  ];
  const name = h("input", {
    id: "name",
    type: "search",
    value: text,
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    context.show(href("jobs", { status, text: name.value }));
  };
  const body = [
    heading("Jobs"),
    h("div.toolbar", choices("chips", "Status", filters), h("form", { onsubmit }, name)),
    page.jobs.length ? jobTable(page.jobs) : nothing(context.parameters),
    pager(context, page.next_cursor, NEWEST_FIRST),
  ];
  return { title: "Jobs", body, live: true };
}
