// Follows the event feed to refresh the view, and says at all times how fresh that is.

import * as api from "./api.js";
import { ago, clock } from "./format.js";

/** A process that dies and a lease that lapses make no event, so the view is also refreshed this often. */
const WAIT_MS = 4000;
const SHORTEST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 30_000;
/** An answer that is this late is reported. */
const LATE_MS = 3000;

const [age, banner] = ["fresh", "stale"].map((id) => document.getElementById(id));
/** When each request under way should have been answered. */
const expected = new Set();
let [readAt, isLive, fault] = [null, true, null];

const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

function report() {
  const isLate = [...expected].some(({ by }) => Date.now() > by);
  const why = fault?.message ?? (isLate && "the service is slow to answer");
  const warning = why ? `Not updated${readAt ? ` since ${clock(readAt)}` : ""}: ${why}. Still trying.` : "";
  // An alert is read out whenever it is written.
  if (banner.textContent !== warning) banner.textContent = warning;
  banner.hidden = !why;
  age.textContent = readAt ? (isLive ? `Updated ${ago(readAt)}` : `As of ${clock(readAt)}`) : "";
  age.dataset.tone = why ? "in_doubt" : isLive ? "succeeded" : "skipped";
}

/** Awaits a request, and reports it meanwhile if it is late. */
export async function watched(request, waitMs = 0) {
  const answer = { by: Date.now() + waitMs + LATE_MS };
  expected.add(answer);
  try {
    return await request;
  } catch (problem) {
    // A fault of the page itself is shown like any other, and belongs in the console too.
    if (!(problem instanceof api.Problem)) reportError(problem);
    throw problem;
  } finally {
    expected.delete(answer);
  }
}

/** The view on screen was read at that time. One that is not `live` stays as it is. */
export function noteRead(at, live) {
  [readAt, isLive, fault] = [at, Boolean(live), null];
  report();
}

/** Calls `refresh` after each event, for as long as `isWanted`. */
export async function keepFresh(refresh, isWanted) {
  setInterval(report, 1000);
  const follow = (cursor, waitMs) =>
    watched(api.call("events.follow", { cursor, limit: 1, wait_ms: waitMs }), waitMs).catch(() => null);
  for (let cursor; ;) {
    const feed = cursor && isWanted() ? await follow(cursor, WAIT_MS) : null;
    const began = performance.now();
    if (isWanted()) {
      // Taken before the view is read, so that no event falls between the two.
      cursor = (feed?.caught_up ? feed : await follow("now", 0))?.next_cursor;
      fault = await watched(refresh()).then(
        () => null,
        (problem) => problem,
      );
      report();
    } else {
      cursor = null;
    }
    // An open page takes at most a fifth of a busy service's time.
    const pause = fault || (isWanted() && !cursor) ? WAIT_MS : 4 * (performance.now() - began);
    await sleep(Math.min(LONGEST_PAUSE_MS, Math.max(SHORTEST_PAUSE_MS, pause)));
  }
}
