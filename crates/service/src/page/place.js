// Where the person is in a view, so that a redraw and the Back button can put them there again.

import { patchChildren } from "./patch.js";

const main = document.querySelector("main");
/** By the id of each entry in the browser's history. */
const places = new Map();
let entry;

history.scrollRestoration = "manual";

/** What tells a control from the others across a redraw. */
const nameOf = (element) => element.dataset.place ?? element.getAttribute("href") ?? element.id;

const focusedControl = () => main.contains(document.activeElement) && nameOf(document.activeElement);

const control = (name) =>
  [...main.querySelectorAll("a[href], [id], [data-place]")].find((other) => name && nameOf(other) === name);

/** A picture that scrolls sideways opens at the run that it is about. */
function revealRun(timeline) {
  const [run, label] = [".run[data-of-interest]", ".head .label"].map((part) => timeline.querySelector(part));
  if (!run) return;
  const [frame, band] = [timeline, run].map((element) => element.getBoundingClientRect());
  const middle = (frame.left + label.offsetWidth + frame.right) / 2;
  timeline.scrollLeft += (band.left + band.right) / 2 - middle;
}

/** Puts the focus on that control, and the control in the middle of the screen. */
export function turnTo(name) {
  control(name)?.focus({ preventScroll: true });
  control(name)?.scrollIntoView({ block: "center" });
}

/** Brings the view up to date. If the control that had the focus is gone, its like gets it, or else the news of why. */
export function update(body) {
  const [had, focus] = [document.activeElement, focusedControl()];
  patchChildren(main, [body]);
  if (had.isConnected) return;
  const same = control(focus);
  same?.focus({ preventScroll: true });
  if (document.activeElement === same) return;
  if (control("news")) turnTo("news");
  else control("call")?.focus({ preventScroll: true });
}

/** Replaces the view by that of the history's current entry. */
export function enter(body) {
  const focus = focusedControl();
  places.set(entry, { top: scrollY, left: main.querySelector(".timeline")?.scrollLeft, focus });
  if (!history.state) history.replaceState(`${Math.random()}`, "");
  const before = history.state === entry ? undefined : places.get(history.state);
  entry = history.state;
  main.replaceChildren(body);
  const timeline = main.querySelector(".timeline");
  if (before) timeline?.scrollTo({ left: before.left });
  else if (timeline) revealRun(timeline);
  scrollTo(0, before?.top ?? 0);
  const first = control(before?.focus) || main.querySelector("[data-focus]") || control(focus);
  (first || main.querySelector("h1")).focus({ preventScroll: true });
}
