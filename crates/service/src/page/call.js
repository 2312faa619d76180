// One call: what it was asked to do, what came of it, its history, and the form that settles it.

import { h, hasHidden } from "./dom.js";
import { dollars, duration, hasExpired, shortKey } from "./format.js";
import { historyList } from "./history.js";
import { cutValue, oneLine } from "./json.js";
import { callBadge, callHref, copyButton, facts, jobLink, moment, problemBox } from "./parts.js";
import { settleForm } from "./settle.js";
import { commandOutput, valueBlock } from "./value.js";

const FIRST_CHARS = 20_000;
/** The most of one value that the page will show. */
const MOST_CHARS = 2_000_000;
const MASK = "[masked]";

const EFFECTS = {
  read: "read: changes nothing",
  idempotent: "idempotent: safe to repeat",
  write: "write",
  once: "once: never twice",
};

/** Why a call is in doubt. One with no cause on record was cut off. */
const DOUBTS = {
  cut_off: "It was cut off, so it may or may not have happened.",
  stopped: "It was stopped before its end, so it may or may not have happened.",
  inconclusive: "It ended without a clear answer, so it may or may not have happened.",
  unproven: "It failed with an error that proves nothing, and was about to run again.",
  unusable_receipt: "It succeeded, but its receipt cannot be used. Running it again would repeat it.",
  erased_receipt: "It succeeded, but its receipt was erased. Running it again would repeat it.",
};

function situation(call) {
  if (call.unproven)
    return call.retry_due
      ? "It failed, but may have acted. A retry is due, so look at what it acts on."
      : "It failed, but may have acted. It is not run again until a probe, a rule or a decision settles that.";
  if (call.status === "in_doubt") {
    const isSafe = ["read", "idempotent"].includes(call.effect) && call.decision?.action !== "hold";
    const advice = isSafe
      ? "It is safe to repeat, so a resume can decide without you."
      : "Look at what it acts on before you decide.";
    return `${DOUBTS[call.doubt ?? "cut_off"]} ${advice}`;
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
    Effect: EFFECTS[call.effect],
    Started: moment(call.started_at),
    Took: call.finished_at && !call.decision && duration(Date.parse(call.finished_at) - Date.parse(call.started_at)),
    "Held because": call.approval_reason && h("bdi", call.approval_reason),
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

function argumentsPart({ call, events }, older) {
  const warning =
    hasHidden(oneLine(call.args ?? "null")) &&
    h("p.warning", "The arguments hold invisible characters, shown here by their code points.");
  if (!older) return section("Arguments", valueBlock(call.args ?? "null"), warning);
  const hold = events.findLast((event) => event.type === "call.hold");
  const fields = JSON.parse(hold.detail).diverged?.fields ?? [];
  const earlier = [h("a", { href: callHref(older) }, "The earlier call"), " ", callBadge(older)];
  return [
    h(
      "div.side-by-side",
      section("Arguments", valueBlock(call.args ?? "null"), warning),
      section(earlier, valueBlock(older.args ?? "null")),
    ),
    fields.length > 0 &&
      h(
        "p.differs",
        "They differ in ",
        fields.map((field) => [h("code", field), " "]),
      ),
  ];
}

function outcomeParts(call) {
  return [
    call.error && section("Error", valueBlock(call.error)),
    call.result && section("Result", (call.exec && commandOutput(call.result)) || valueBlock(call.result)),
  ];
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

/** `titleTag` is the element for the tool's name; `onSettled` runs once a decision is recorded. */
export async function callPanel(context, key, { titleTag, onSettled }) {
  const panel = h("article.card.padded.call");
  const use = () => panel.setAttribute("data-in-use", "");
  ["click", "input"].forEach((type) => panel.addEventListener(type, use));

  async function fill(showing) {
    const history = await context.read("call.get", { idempotency_key: key, ...showing });
    const { call } = history;
    const older =
      call.diverged_from && (await context.read("call.get", { idempotency_key: call.diverged_from, ...showing })).call;
    const reload = (change) =>
      fill({ ...showing, ...change }).then(
        () =>
          (panel.querySelector(`[data-place=${Object.keys(change)[0]}]`) ?? panel.querySelector(titleTag)).focus({
            preventScroll: true,
          }),
        (problem) => panel.prepend(problemBox(problem)),
      );
    const unseen = {
      cut: Boolean(call.cut && cutValue(call.args)),
      masked: !showing.reveal && Boolean(call.args?.includes(MASK)),
    };
    const draft = panel.querySelector(".settle");
    const parts = [
      h("div.title", h(titleTag, { tabindex: -1, "data-place": "call" }, h("bdi", call.tool)), callBadge(call)),
      situation(call) && h("p.notice", { "data-tone": call.unproven ? "in_doubt" : call.status }, situation(call)),
      callFacts(call),
      argumentsPart(history, older),
      outcomeParts(call),
      obstacles(history, showing, context.session.may_reveal, reload),
      settleForm(context, history, { unseen, draft, onSettled }),
      section("History", historyList(history)),
    ];
    panel.replaceChildren(...parts.flat(Infinity).filter(Boolean));
    return call;
  }

  return { call: await fill({ max_value_chars: FIRST_CHARS }), panel };
}

export async function callView(context) {
  const onSettled = (decision) =>
    context.show(decision.evidence.older_call ? callHref({ idempotency_key: call.diverged_from }) : undefined);
  const { call, panel } = await callPanel(context, context.parameters.key ?? "", { titleTag: "h1", onSettled });
  const trail = h("nav.trail", { "aria-label": "Trail" }, h("a", { href: "#/jobs" }, "Jobs"), " / ", jobLink(call.job));
  return { title: call.tool, body: h("div.narrow", trail, panel), live: !call.finished_at || call.unproven };
}
