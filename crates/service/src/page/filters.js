// The filters that choose calls and jobs: their form, and what they ask of the service.

import { h, href } from "./dom.js";
import { dateAndClock, words } from "./format.js";
import { CALL_STATUSES, problemBox } from "./parts.js";
import { localSpan } from "./times.js";

const FILTERS = ["text", "job", "tool", "status", "effect", "since", "until"];
const EFFECTS = ["read", "idempotent", "write", "once"];
/** In an address, `label.customer=acme` is a label. */
const LABEL = "label.";
/** Offered among the statuses. */
const UNPROVEN = "may_have_acted";

const where = (parameters, test) => Object.fromEntries(Object.entries(parameters).filter(test));

export const labelParameters = (parameters) => where(parameters, ([name]) => name.startsWith(LABEL));

export const filterParameters = (parameters) =>
  where(parameters, ([name, value]) => value && (FILTERS.includes(name) || name.startsWith(LABEL)));

export const labelsOf = (parameters) =>
  Object.fromEntries(
    Object.entries(labelParameters(parameters)).map(([name, value]) => [name.slice(LABEL.length), value]),
  );

/** The members of a `call.query`. Both ends of a range are included. */
export function callQuery(parameters) {
  const { text, job, tool, status, effect, since, until } = filterParameters(parameters);
  return {
    ...{ text, job, tool, effect, labels: labelsOf(parameters) },
    ...(status === UNPROVEN ? { unproven: true } : { status }),
    since: since && (localSpan(since)?.start.toISOString() ?? since),
    until: until && (localSpan(until)?.end.toISOString() ?? until),
  };
}

/** Each leads to the jobs that have it, among those that `parameters` choose. */
export const labelLinks = (labels = {}, parameters = {}) =>
  Object.entries(labels).map(([name, value]) =>
    h(
      "a.tag.decision.label-link",
      { href: href("jobs", { ...parameters, [LABEL + name]: value }) },
      h("bdi", `${name}=${value}`),
    ),
  );

/** The labels that the view is filtered by, each with the way to drop it. */
export function labelFilters({ view, parameters }) {
  const chip = ([name, value]) => {
    const text = `${name.slice(LABEL.length)}=${value}`;
    const without = href(view, { ...parameters, cursor: null, key: null, [name]: null });
    return h(
      "a.tag.decision.label-link",
      { href: without, "aria-label": `Drop the filter ${text}` },
      h("bdi", text),
      "×",
    );
  };
  const chips = Object.entries(labelParameters(parameters)).map(chip);
  return chips.length > 0 && h("p.tags", h("span.dim", "Only jobs labelled"), chips);
}

/** How the times that were typed have been read. */
function range({ since, until }) {
  const [from, to] = [since && localSpan(since)?.start, until && localSpan(until)?.end];
  const ends = [from && ` from ${dateAndClock(from)}`, to && ` through ${dateAndClock(to - 1)}`];
  return (
    (from || to) &&
    h("p.dim.range", "Calls", ends, ", in your time zone.", from && to && to <= from && " That ends before it begins.")
  );
}

export function filterForm(context, { button, placeholder, hasFocus }) {
  const given = context.parameters;
  const field = (label, control) => h("label.field", h("span", label), control);
  const input = (name, placeholder, more) =>
    h("input", { id: name, name, value: given[name], placeholder, spellcheck: "false", ...more });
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
    const typed = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
    const { label, ...filters } = Object.fromEntries(typed);
    const [, name, value] = /^(.+?) *= *(.+)$/.exec(label) ?? [];
    context.show(href(context.view, { ...filters, ...labelParameters(given), [LABEL + name]: value }));
  };
  const text = { type: "search", "data-focus": hasFocus, "aria-label": "Text to find" };
  return h(
    "form.search",
    { role: "search", onsubmit },
    h("div.query", input("text", placeholder, text), h("button.primary", button)),
    h(
      "div.filters",
      field("Job", input("job", "exact name")),
      field("Tool", input("tool", "send_*")),
      field("Label", input("label", "name=value", { pattern: ".+=.+", title: "name=value" })),
      field("Status", select("status", [...CALL_STATUSES, UNPROVEN])),
      field("Effect", select("effect", EFFECTS)),
      field("Since", input("since", "2h, 4 Jan, 09:30")),
      field("Until", input("until", "now")),
    ),
    labelFilters(context),
    range(given),
  );
}

/** A filter that the service refuses leaves the form in place, to be corrected. */
export const refusedFilter = (problem) =>
  ["invalid_params", "too_large", "forbidden"].includes(problem.code) ? problemBox(problem) : Promise.reject(problem);
