// One call: what it was asked to do, what came of it, its history, and the form that settles it.

import { outlookOf } from "./actions.js";
import { h, hasHidden, href, toast } from "./dom.js";
import { capitalized, dollars, duration, hasExpired, lacksOnlyReceipt, shortKey } from "./format.js";
import { decisionLine, historyList } from "./history.js";
import { cutValue, oneLine } from "./json.js";
import { callBadge, callHref, copyButton, facts, jobLink, moment, outlookNotice, withCode } from "./parts.js";
import { turnTo } from "./place.js";
import { receipt, settleForm } from "./settle.js";
import { commandOutput, differenceList, valueBlock } from "./value.js";

export const FIRST_CHARS = 20_000;
/** The most of one value that the page will show. */
const MOST_CHARS = 2_000_000;
export const MASK = "[masked]";

const EFFECTS = {
  read: "read: changes nothing",
  idempotent: "idempotent: safe to repeat",
  write: "write",
  once: "once: never twice",
};

function situation({ call, known }) {
  if (call.unproven)
    return call.retry_due
      ? `${known} A retry is due, so look at what it acts on.`
      : `${known} It is not run again until a probe, a rule or a decision settles that.`;
  if (lacksOnlyReceipt(call)) return `${known} The job needs a result to go on with.`;
  if (call.status === "in_doubt") {
    const isSafe = ["read", "idempotent"].includes(call.effect) && call.decision?.action !== "hold";
    const advice = isSafe
      ? "It is safe to repeat, so a resume can decide without you."
      : "Look at what it acts on before you decide.";
    return `${known} ${advice}`;
  }
  if (call.status === "pending") return "It is cleared to run, and executes when the job next asks for it.";
  if (call.status !== "awaiting_approval")
    return call.retry_due ? "It executes again when the job next asks for it." : null;
  if (hasExpired(call)) return "Nobody approved it in time, so it counts as denied.";
  return call.diverged_from
    ? "It has not run. It resembles a write that already ran, so it may be a repeat in other words."
    : "It waits for approval before it runs.";
}

function callFacts(call) {
  const id = (text) => text && h("code", text);
  return facts({
    Job: jobLink(call.job),
    Run: h("a", { href: href("job", { job: call.job, run: call.run_id }) }, "In the timeline"),
    "Made inside":
      call.parent && h("a", { href: callHref({ idempotency_key: call.parent }) }, id(shortKey(call.parent))),
    Effect: EFFECTS[call.effect],
    Started: moment(call.started_at),
    Took: call.finished_at && !call.decision && duration(Date.parse(call.finished_at) - Date.parse(call.started_at)),
    "Held because": call.approval_reason && h("bdi", withCode(call.approval_reason)),
    "Counts as denied from": call.expires_at && moment(call.expires_at),
    Attempts: call.attempt > 1 && call.attempt,
    Cost: call.cost_usd && dollars(call.cost_usd),
    Key: [
      h("code", { title: call.idempotency_key }, shortKey(call.idempotency_key)),
      copyButton("Copy", call.idempotency_key),
    ],
    "Caller's key": id(call.key),
    "Call id": id(call.call_id),
    "External id": id(call.external_id),
  });
}

const section = (title, ...content) => h("section.part", h("h2", title), content);

function argumentsPart({ call, differs }, older) {
  const args = call.args ?? "null";
  const warning =
    hasHidden(oneLine(args)) &&
    h("p.warning", "The arguments hold invisible characters, shown here by their code points.");
  if (!older) return section("Arguments", valueBlock(args), warning);
  const olderArgs = older.args ?? "null";
  const earlier = [h("a", { href: callHref(older) }, "The earlier call"), " ", callBadge(older)];
  const fields = differs.map((field) => [field === "*" ? "everything" : h("code", field), " "]);
  return [
    h("div.part", h("p.differs", "They differ in ", fields), differenceList(args, olderArgs)),
    h(
      "div.side-by-side",
      section("Arguments", valueBlock(args, olderArgs), warning),
      section(earlier, valueBlock(olderArgs, args)),
    ),
  ];
}

function outcomeParts({ call, events }) {
  const succeeded = (event) => event.decision?.action === "adopt" || JSON.parse(event.detail).status === "succeeded";
  const unusable = call.doubt === "unusable_receipt" && events.findLast(succeeded)?.payload;
  return [
    call.error && section("Error", valueBlock(call.error)),
    call.result && section("Result", (call.exec && commandOutput(call.result)) || valueBlock(call.result)),
    unusable && section("The receipt that cannot be used", valueBlock(unusable)),
  ];
}

/** The latest decision after the event `seen` that did more than hold the call. */
function decisionSince({ call, events }, seen) {
  const since = events.filter((event) => event.seq > seen);
  const decision = since.map((event) => event.decision).findLast((it) => it && !["hold", "wait"].includes(it.action));
  return (
    decision && [
      h("p", decisionLine(decision), ", ", moment(decision.decided_at)),
      h("p.prose", h("bdi", decision.reason)),
      call.status === "in_doubt" && h("p", "It has run since, and is in doubt again."),
    ]
  );
}

const inWords = (problem) => h("p", withCode(capitalized(problem.message)), ".");

/** What has happened since the call was opened. It takes the focus from a form that it has done away with. */
function news(refusal, story) {
  if (!refusal && !story) return null;
  return h(
    refusal ? "div.notice.news.refusal" : "div.notice.news",
    { role: "alert", tabindex: -1, "data-place": "news", "data-tone": refusal ? "failed" : "decision" },
    h("h2", refusal ? "Your decision was not recorded" : "This changed while you had it open"),
    story || inWords(refusal),
  );
}

/** What keeps the reader from seeing all of the call, and the buttons that lift it. */
function obstacles({ call }, showing, mayReveal, reload) {
  const values = [call.args, call.result, call.error];
  const button = (label, change) =>
    h("button", { type: "button", "data-place": Object.keys(change)[0], onclick: () => reload(change) }, label);
  const isCut = call.cut && values.some(cutValue);
  const elsewhere = h(
    "span.dim",
    "Too long for this page. To see all: ",
    h("code", `ledger query ${shortKey(call.idempotency_key)}`),
  );
  const buttons = [
    isCut &&
      (showing.max_value_chars < MOST_CHARS
        ? button("Show the whole values", { max_value_chars: MOST_CHARS })
        : elsewhere),
    mayReveal &&
      !showing.reveal &&
      values.some((value) => value?.includes(MASK)) &&
      button("Reveal secrets", { reveal: true }),
    showing.reveal && button("Mask secrets", { reveal: false }),
  ];
  return buttons.some(Boolean) && h("div.cluster", buttons);
}

/**
 * Throws `not_found` if the call has never been shown. `titleTag` is the element for the tool's name;
 * `onSettled` runs once a decision is recorded.
 */
export async function callPanel(context, key, { titleTag, onSettled }) {
  const { state } = context;
  const showing = (state.showing ??= { max_value_chars: FIRST_CHARS });
  const get = (key) => context.read("call.get", { idempotency_key: key, ...showing });
  const panel = (call, badge, ...parts) => {
    const title = h("div.title", h(titleTag, { tabindex: -1, "data-place": "call" }, h("bdi", call.tool)), badge);
    return { call, panel: h("article.card.padded.call", title, parts) };
  };
  const history = await get(key).catch((problem) =>
    problem.code === "not_found" && state.call ? problem : Promise.reject(problem),
  );
  if (history instanceof Error) {
    // A call that was only ever held can be removed. The panel stays with it, so that no other takes its place.
    const earlier = state.call.diverged_from && callHref({ idempotency_key: state.call.diverged_from });
    const link = earlier && h("a", { href: earlier }, "The earlier call");
    return panel(
      state.call,
      null,
      news(state.refusal, inWords(history)),
      link,
      section("Arguments", valueBlock(state.call.args ?? "null")),
    );
  }
  const { call, events } = history;
  state.call = call;
  state.seen ??= events.at(-1).seq;
  const isDecided = call.decision?.rule === "resolve" && !state.recorded;
  const [older, outlook] = await Promise.all([
    call.diverged_from && get(call.diverged_from),
    isDecided && outlookOf(call),
  ]);
  const reload = (change) => {
    state.showing = { ...showing, ...change };
    context.refresh().catch((problem) => {
      state.showing = showing;
      toast(problem.message);
    });
  };
  const onRefused = async (problem) => {
    state.refusal = problem;
    await context.readSession();
    await context.refresh();
    turnTo("news");
  };
  const unseen = {
    cut: Boolean(call.cut && cutValue(call.args)),
    masked: !showing.reveal && Boolean(call.args?.includes(MASK)),
  };
  return panel(
    call,
    callBadge(call),
    news(state.refusal, decisionSince(history, state.seen)),
    situation(history) && h("p.notice", { "data-tone": call.unproven ? "in_doubt" : call.status }, situation(history)),
    outlook && outlook.next !== "done" && outlookNotice(outlook),
    callFacts(call),
    argumentsPart(history, older?.call),
    outcomeParts(history),
    obstacles(history, showing, context.session.may_reveal, reload),
    settleForm(context, history, { unseen, onSettled, onRefused }),
    section("History", historyList(history, showing)),
  );
}

export async function callView(context) {
  const onSettled = ({ evidence: { older_call } }, recorded) =>
    context.show(older_call && callHref({ idempotency_key: older_call }), { recorded });
  const { call, panel } = await callPanel(context, context.parameters.key ?? "", { titleTag: "h1", onSettled });
  const trail = h("nav.trail", { "aria-label": "Trail" }, h("a", { href: "#/jobs" }, "Jobs"), " / ", jobLink(call.job));
  return { title: call.tool, body: h("div.narrow", trail, await receipt(context.state.recorded), panel), live: true };
}
