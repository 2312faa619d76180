// Shows the view that the address names, and keeps it fresh.

import * as api from "./api.js";
import { callView } from "./call.js";
import { h, spelledOut, toast } from "./dom.js";
import { clock } from "./format.js";
import { inboxView, waitingCount } from "./inbox.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { listenForKeys } from "./keys.js";
import { empty, heading, problemBox } from "./parts.js";
import { searchView } from "./search.js";

const REFRESH_MS = 5000;
const SLOWEST_REFRESH_MS = 30_000;
/** Each view, and the section that it belongs to. A view gives `{ title, body, live }`. */
const VIEWS = new Map([
  ["jobs", [jobsView, "jobs"]],
  ["job", [jobView, "jobs"]],
  ["call", [callView, "jobs"]],
  ["inbox", [inboxView, "inbox"]],
  ["search", [searchView, "search"]],
]);

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let [session, loading, shown] = [null, new AbortController(), { live: false }];

function address() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { view: view || "jobs", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

async function load(signal, isRefresh = false) {
  session ??= await api.session();
  byId("who").replaceChildren(h("bdi", session.name), h("span.tag", session.role));
  const route = address();
  const [view] = VIEWS.get(route.view) ?? [];
  if (!view) throw new api.Problem({ code: "not_found", message: "this address names no view" });
  return view({ ...route, session, show, isRefresh, read: (method, members) => api.call(method, members, { signal }) });
}

function failure(problem) {
  if (problem.code === "unauthorized") {
    session = null;
    byId("who").replaceChildren();
    const signIn = h("a.button.primary", { href: `/login${location.hash}` }, "Sign in");
    return {
      title: "Signed out",
      body: [heading("Signed out"), empty("Your sign-in has ended, or its token was revoked", signIn)],
    };
  }
  const missing = problem.code === "not_found";
  const title = missing ? "Not found" : "This could not be loaded";
  const wayOut = missing
    ? h("a.button", { href: "#/jobs" }, "All jobs")
    : h("button", { onclick: () => show() }, "Try again");
  return { title, body: [heading(title), problemBox(problem, wayOut)], live: problem.code === "unreachable" };
}

/** What tells a control from the others across a redraw. */
const placeOf = (element) => element.dataset.place ?? element.getAttribute("href") ?? element.id;

function draw(view, { keepFocus }) {
  const body = h("div.view", view.body);
  const place = main.contains(document.activeElement) && placeOf(document.activeElement);
  const scrolledBy = main.querySelector(".timeline")?.scrollLeft;
  shown = view;
  document.title = `${spelledOut(view.title)} · Ledger`;
  if (keepFocus && main.firstChild?.isEqualNode(body)) return;
  main.replaceChildren(body);
  const same =
    place && [...main.querySelectorAll("a[href], [id], [data-place]")].find((other) => placeOf(other) === place);
  const timeline = main.querySelector(".timeline");
  timeline?.scrollTo({ left: keepFocus ? scrolledBy : timeline.scrollWidth });
  if (keepFocus) {
    if (same) same.focus({ preventScroll: true });
  } else {
    scrollTo(0, 0);
    (main.querySelector("[data-focus]") || same || main.querySelector("h1")).focus({ preventScroll: true });
  }
}

/** Draws the view that the address names, going to `to` first if it is given. */
async function show(to) {
  if (to && to !== location.hash) history.pushState(null, "", to);
  loading.abort();
  const { signal } = (loading = new AbortController());
  const [, section] = VIEWS.get(address().view) ?? [];
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
  main.ariaBusy = "true";
  const view = await load(signal).catch(failure);
  if (signal.aborted) return;
  draw(view, { keepFocus: false });
  main.ariaBusy = "false";
  byId("stale").hidden = true;
  // The count is a hint: the next refresh reports a service that does not answer.
  countWaiting().catch(() => {});
}

async function countWaiting() {
  const count = await waitingCount(api.call);
  Object.assign(byId("waiting"), { textContent: count, hidden: count === "0" });
}

/** Nothing is redrawn under somebody who is deciding, typing or selecting. */
const isInUse = () =>
  main.ariaBusy === "true" ||
  main.querySelector("[data-in-use], input:focus, textarea:focus") ||
  !getSelection().isCollapsed;

async function refresh() {
  const { signal } = loading;
  try {
    await countWaiting();
    const view = shown.live && !isInUse() && (await load(signal, true));
    if (view && !signal.aborted && !isInUse()) draw(view, { keepFocus: true });
    byId("stale").hidden = true;
  } catch (problem) {
    if (signal.aborted) return;
    if (problem.code === "unauthorized") return draw(failure(problem), { keepFocus: false });
    if (byId("stale").hidden)
      byId("stale").textContent = `Not updated since ${clock(Date.now())}: ${problem.message}. Still trying.`;
    byId("stale").hidden = false;
  }
}

async function keepFresh() {
  const began = performance.now();
  if (session && !document.hidden) await refresh();
  // An open page takes at most a tenth of a slow service's time.
  setTimeout(keepFresh, Math.min(SLOWEST_REFRESH_MS, Math.max(REFRESH_MS, 9 * (performance.now() - began))));
}

byId("skip").addEventListener("click", () => main.focus());
byId("sign-out").addEventListener("click", () =>
  api.signOut().then(
    () => location.assign("/login"),
    (problem) => toast(`Still signed in: ${problem.message}`),
  ),
);
addEventListener("hashchange", () => show());
listenForKeys(show);
await show();
setTimeout(keepFresh, REFRESH_MS);
