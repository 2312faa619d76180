// Pieces that several views share.

import { h, href, toast } from "./dom.js";
import { ago, argumentsLine, capitalized, dateAndClock, statusOf, words } from "./format.js";

/** A code span ends at a fence as long as the one that began it. All recorded text stands in one. */
const CODE_SPAN = /(?<!`)(`+)(?!`)(.*?[^`])\1(?!`)/s;

export const PAGE_ROWS = 50;
/** What a listing asks for, so that a page stays small whatever the calls hold. */
export const LISTING = { limit: PAGE_ROWS, max_value_chars: 400 };
export const CALL_STATUSES = ["succeeded", "failed", "skipped", "running", "pending", "awaiting_approval", "in_doubt"];

export const WAITING = ["in_doubt", "awaiting_approval"];
export const isUndecided = (call) => call.unproven || WAITING.includes(call.status);

export const badge = (status) => h("span.badge", { "data-tone": status }, words(status));
export const callBadge = (call) =>
  h("span.badge", { "data-tone": call.unproven ? "in_doubt" : call.status }, statusOf(call));
export const dot = (status) => h("span.dot", { "data-tone": status, role: "img", "aria-label": words(status) });
export const actionTag = (action) => h("span.tag.decision", action);
export const moment = (time) => h("time", { datetime: time, title: time }, dateAndClock(time));
export const age = (time) => h("time", { datetime: time, title: time }, ago(time));
export const jobLink = (job) => h("a", { href: href("job", { job }) }, h("bdi", job));
export const callHref = (call) => href("call", { key: call.idempotency_key });
export const callLine = (call) =>
  h("span.call-line", h("bdi.tool", call.tool), " ", h("bdi.args", argumentsLine(call)));
export const heading = (...title) => h("h1", { tabindex: -1, "data-place": "heading" }, ...title);
export const empty = (title, ...text) => h("div.empty", h("h2", title), h("p", ...text));

/** A sentence of the service's, whose commands and quotations stand in code spans. */
export const withCode = (text) => text.split(CODE_SPAN).map((part, index) => [part, null, h("code", part)][index % 3]);

export const lastHeard = (time) => time && h("span.dim.heard", "last heard from ", age(time));

const PROSPECT_TONES = {
  live: "running",
  done: "succeeded",
  decision: "in_doubt",
  worker: "pending",
  person: "in_doubt",
};

/** Whether anything will resume a job, from `job.outlook`. */
export const outlookNotice = ({ next, message }, ...before) =>
  h("p.notice.outlook", { "data-tone": PROSPECT_TONES[next] }, h("span", before, withCode(message)));

export function problemBox(problem, ...extra) {
  const hint = problem.hint && h("p", withCode(capitalized(problem.hint)));
  return h(
    "div.notice",
    { role: "alert", "data-tone": "failed" },
    h("strong", withCode(capitalized(problem.message))),
    hint,
    extra,
  );
}

/** A list of names and values, without those that have no value. */
export function facts(pairs) {
  const present = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl.facts",
    present.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** Links of which one is current. Each entry is an address, whether it is current, and a label. */
export function choices(kind, label, entries) {
  const link = ([address, current, ...text]) => h("a", { href: address, "aria-current": current && "true" }, text);
  return h(`nav.${kind}`, { "aria-label": label }, entries.map(link));
}

/** A table whose rows each open the link of class `row` in them. */
export function table(name, headings, rows) {
  const cells = (row) => row.map((cell) => h("td", cell));
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  return h(
    "div.card",
    h(
      `table.${name}`,
      head,
      h(
        "tbody",
        rows.map((row) => h("tr", cells(row))),
      ),
    ),
  );
}

export function copyButton(label, text) {
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => toast("Copied"),
      () => toast("The browser refused to copy"),
    );
  return h("button.quiet", { type: "button", onclick: copy }, label);
}

/** A cursor only leads on, so the way back is remembered: the page before each page. */
const pageBefore = new Map();

export function pager({ view, parameters }, nextCursor, [first, back, on], member = "cursor") {
  if (!parameters[member] && !nextCursor) return null;
  const at = (cursor) => href(view, { ...parameters, key: null, [member]: cursor });
  const here = at(parameters[member]);
  if (nextCursor) pageBefore.set(at(nextCursor), here);
  const step = (label, address) =>
    h("a.button", { href: address, "aria-disabled": !address && "true", "data-place": `${member} ${label}` }, label);
  const steps = [
    step(first, parameters[member] && at(null)),
    step(back, pageBefore.get(here)),
    step(on, nextCursor && at(nextCursor)),
  ];
  return h("nav.pager", { "aria-label": "Pages" }, steps);
}

export const NEWEST_FIRST = ["Newest", "Newer", "Older"];
export const OLDEST_FIRST = ["First", "Earlier", "Later"];
