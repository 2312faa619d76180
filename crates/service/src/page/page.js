// Shows the view that the address names, and keeps it fresh.

import * as api from "./api.js";
import { callView } from "./call.js";
import { h, spelledOut, toast } from "./dom.js";
import { keepFresh, noteRead, watched } from "./fresh.js";
import { inboxView, waitingCount } from "./inbox.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { listenForKeys } from "./keys.js";
import { manyView } from "./many.js";
import { empty, heading, problemBox } from "./parts.js";
import { patchChildren } from "./patch.js";
import { enter, update } from "./place.js";
import { searchView } from "./search.js";

/** Each view, and the section that it belongs to. A view gives `{ title, body, live }`. */
const VIEWS = new Map([
  ["jobs", [jobsView, "jobs"]],
  ["job", [jobView, "jobs"]],
  ["call", [callView, "jobs"]],
  ["inbox", [inboxView, "inbox"]],
  ["settle", [manyView, "inbox"]],
  ["search", [searchView, "search"]],
]);

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
/** One stay at an address. Its `state` is what the view remembers from one refresh to the next. */
let visit = { leaving: new AbortController() };
let [session, shown, loads] = [null, { live: false }, 0];

function address() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { view: view || "jobs", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** Tabs share one sign-in, so another may have changed it. */
async function readSession(signal) {
  session = await api.session(signal);
  patchChildren(byId("who"), [h("bdi", session.name), h("span.tag", session.role)]);
  return session;
}

async function load({ leaving: { signal }, state }) {
  if (!session) await readSession(signal);
  const route = address();
  const [view] = VIEWS.get(route.view) ?? [];
  if (!view) throw new api.Problem({ code: "not_found", message: "this address names no view" });
  const read = (method, members) => api.call(method, members, { signal });
  return view({ ...route, session, state, signal, read, show, refresh: redraw, readSession });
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
  return { title, body: [heading(title), problemBox(problem, wayOut)], live: !missing };
}

function drawn(view, readAt) {
  shown = view;
  document.title = `${spelledOut(view.title)} · Ledger`;
  noteRead(readAt, view.live);
  return h("div.view", view.body);
}

/** Draws the view that the address names, going to `to` first if it is given. The view starts with that `state`. */
async function show(to, state = {}) {
  if (to && to !== location.hash) history.pushState(null, "", to);
  visit.leaving.abort();
  visit = { leaving: new AbortController(), state };
  const [, section] = VIEWS.get(address().view) ?? [];
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
  main.ariaBusy = "true";
  const [turn, began] = [++loads, Date.now()];
  const view = await watched(load(visit)).catch(failure);
  if (turn !== loads) return;
  enter(drawn(view, began));
  main.ariaBusy = "false";
  // The count is a hint: the next refresh reports a service that does not answer.
  countWaiting().catch(() => {});
}

/** Reads the view again, and changes only what differs. */
async function redraw() {
  if (main.ariaBusy === "true") return;
  const [turn, began] = [++loads, Date.now()];
  let view;
  try {
    view = await load(visit);
  } catch (problem) {
    if (turn === loads) throw problem;
  }
  if (turn === loads) update(drawn(view, began));
}

async function countWaiting() {
  const count = await waitingCount(api.call);
  Object.assign(byId("waiting"), { textContent: count, hidden: count === "0" });
}

async function refresh() {
  try {
    await readSession();
    await Promise.all([countWaiting(), shown.live && redraw()]);
  } catch (problem) {
    if (problem.code !== "unauthorized") throw problem;
    enter(drawn(failure(problem), Date.now()));
  }
}

byId("skip").addEventListener("click", () => main.focus());
byId("sign-out").addEventListener("click", () =>
  api.signOut().then(
    () => location.assign("/login"),
    (problem) => toast(`Still signed in: ${problem.message}`),
  ),
);
addEventListener("hashchange", () => show());
listenForKeys(show, () => (shown.live ? refresh().catch((problem) => toast(problem.message)) : show()));
show();
keepFresh(refresh, () => Boolean(session || shown.live) && !document.hidden);
