// The calls that wait for a person, beside the one that is being decided.

import { callPanel } from "./call.js";
import { h, href } from "./dom.js";
import { labelFilters, labelParameters, labelsOf } from "./filters.js";
import { LISTING, OLDEST_FIRST, age, callLine, dot, empty, heading, jobLink, pager, problemBox } from "./parts.js";
import { receipt } from "./settle.js";

const GROUPS = [
  ["in_doubt", "In doubt"],
  ["awaiting_approval", "Awaiting approval"],
];

const waiting = (read, query) =>
  Promise.all(GROUPS.map(([status]) => read("call.query", { status, current_lineage: true, ...query(status) })));

const countOf = (pages) =>
  `${pages.flatMap((page) => page.calls).length}${pages.some((page) => page.next_cursor) ? "+" : ""}`;

/** How many calls wait, as text: only a page of each kind is counted. */
export const waitingCount = async (read) => countOf(await waiting(read, () => ({ ...LISTING, max_value_chars: 1 })));

function group(context, [status, title], page, openKey) {
  const pages = pager(context, page.next_cursor, OLDEST_FIRST, status);
  const row = (call) =>
    h(
      "a.row.item",
      {
        href: href("inbox", { ...context.parameters, key: call.idempotency_key }),
        "aria-current": call.idempotency_key === openKey && "true",
      },
      dot(status),
      callLine(call),
      h("span.where.dim", h("bdi", call.job), age(call.started_at)),
    );
  return (
    (page.calls.length > 0 || pages) &&
    h("section", h("h2", title, " ", h("span.dim", countOf([page]))), h("div.card", page.calls.map(row)), pages)
  );
}

async function openPanel(context, key, calls) {
  const { state } = context;
  // The form outlives refreshes, so it takes the next call from the state and not from this list.
  const place = calls.findIndex((call) => call.idempotency_key === key);
  if (place >= 0) state.next = calls[place + 1] ?? calls[place - 1];
  const onSettled = (_, recorded) =>
    context.show(href("inbox", { ...context.parameters, key: state.next?.idempotency_key }), { recorded });
  try {
    const { panel } = await callPanel(context, key, { titleTag: "h2", onSettled });
    panel.querySelector("h2").toggleAttribute("data-focus", Boolean(context.parameters.key));
    return panel;
  } catch (problem) {
    if (problem.code !== "not_found") throw problem;
    return problemBox(problem);
  }
}

export async function inboxView(context) {
  const [{ job, key }, labels] = [context.parameters, labelsOf(context.parameters)];
  const pages = await waiting(context.read, (status) => ({
    ...LISTING,
    job,
    labels,
    cursor: context.parameters[status],
  }));
  const calls = pages.flatMap((page) => page.calls);
  // A refresh must not swap the call that somebody is reading for another.
  const openKey = (context.state.openKey ??= key ?? calls[0]?.idempotency_key);
  const groups = GROUPS.map((kind, index) => group(context, kind, pages[index], openKey));
  const scope = job && h("span.dim", "of ", jobLink(job), " · ", h("a", { href: "#/inbox" }, "all jobs"));
  const many =
    calls.length > 1 &&
    context.session.may_decide.length > 0 &&
    h("a.button", { href: href("settle", { job, ...labelParameters(context.parameters) }) }, "Settle many at once");
  const body = [
    h("div.toolbar", h("div.title", heading("Inbox"), scope), many),
    labelFilters(context),
    await receipt(context.state.recorded),
  ];
  const queue = groups.some(Boolean)
    ? groups
    : empty(
        "Nothing waits for a decision",
        "A call lands here when nobody knows whether it happened, or it needs approval.",
      );
  if (openKey) {
    const back = h("a.back", { href: href("inbox", { ...context.parameters, key: null }) }, "← All waiting calls");
    const open = h("div.open", back, await openPanel(context, openKey, calls));
    body.push(h(key ? "div.inbox.chosen" : "div.inbox", h("div.queue", queue), open));
  } else {
    body.push(queue);
  }
  return { title: "Inbox", body, live: true };
}
