// Settles many calls with one reason. The list is never refreshed: exactly what it shows is decided, as it is shown.

import { choice, outlookOf, randomId, reasonField, sendDecision, signature } from "./actions.js";
import { FIRST_CHARS, MASK } from "./call.js";
import { h } from "./dom.js";
import { callQuery, filterForm, refusedFilter } from "./filters.js";
import { capitalized, counted, lacksOnlyReceipt, shortKey } from "./format.js";
import { cutValue, oneLine } from "./json.js";
import {
  WAITING,
  callBadge,
  callHref,
  empty,
  heading,
  isUndecided,
  jobLink,
  outlookNotice,
  withCode,
} from "./parts.js";

const MOST_CALLS = 200;
const WORDS = {
  adopt: ["They happened", "Count them as succeeded, with the result null, or for a command no output."],
  rerun: ["They did not happen", "Let them run again. Any that did happen happens twice."],
  fail: ["Count them as failed", "Their jobs are told so, and may try again."],
  skip: ["Skip them", "Their jobs go on without them."],
  approve: ["Approve them", "Allow one execution of each, with exactly these arguments."],
  deny: ["Deny them", "They fail, and are not tried again in this turn."],
};

/** The reason outlives a look at one of the calls. The ticks do not, since the list is then read again. */
let draftReason = "";

/** Why the action is not to be taken for this call among many. */
function obstacleTo(action, { call, actions, require }) {
  if (!actions.includes(action)) return `\`${action}\` does not apply`;
  if (action === "adopt" && (require || lacksOnlyReceipt(call))) return "it needs a result of its own";
  if (action === "rerun" && lacksOnlyReceipt(call)) return "it is known to have happened";
  if (action !== "approve") return null;
  if (call.diverged_from) return "it must be compared with the earlier call";
  return cutValue(call.args) || call.args?.includes(MASK) ? "its arguments are not shown whole" : null;
}

async function findCalls({ read, parameters }) {
  const query = { ...callQuery(parameters), current_lineage: true, max_value_chars: 1, limit: MOST_CALLS };
  const kinds = parameters.status ? [{}] : [...WAITING.map((status) => ({ status })), { unproven: true }];
  const pages = await Promise.all(kinds.map((kind) => read("call.query", { ...query, ...kind })));
  const listed = pages.flatMap((page) => page.calls);
  const get = ({ idempotency_key }) =>
    read("call.get", { idempotency_key, max_value_chars: FIRST_CHARS }).catch((problem) =>
      problem.code === "not_found" ? null : Promise.reject(problem),
    );
  const histories = await Promise.all(listed.slice(0, MOST_CALLS).map(get));
  return {
    histories: histories.filter(
      (history) => history && (isUndecided(history.call) || history.call.status === "pending"),
    ),
    hasMore: listed.length > MOST_CALLS || pages.some((page) => page.next_cursor),
  };
}

function entryOf(history) {
  const { call, known } = history;
  const [box, fate] = [
    h("input", { type: "checkbox", "aria-label": `Call ${shortKey(call.idempotency_key)}` }),
    h("p.fate"),
  ];
  const cut = cutValue(call.args);
  const element = h(
    "li",
    box,
    h(
      "div",
      h("p.title", h("a.tool", { href: callHref(call) }, h("bdi", call.tool)), callBadge(call), h("bdi.dim", call.job)),
      h("p.args.prose", cut ? `${cut.start}…` : oneLine(call.args ?? "null")),
      h("p.dim", withCode(known ?? capitalized(call.approval_reason ?? ""))),
      fate,
    ),
  );
  const tell = (tone, text) => {
    fate.dataset.tone = tone;
    fate.replaceChildren(h("span", withCode(text)));
  };
  return { history, box, element, tell };
}

function manyForm(context, histories) {
  const entries = histories.map(entryOf);
  const applies = (action) =>
    context.session.may_decide.includes(action) && histories.some(({ actions }) => actions.includes(action));
  const options = Object.keys(WORDS)
    .filter(applies)
    .map((action) => choice(action, WORDS[action]));
  const all = h("input", { type: "checkbox" });
  const [button, signed, summary] = [h("button.primary"), h("span"), h("div.part.summary", { role: "status" })];
  const form = h(
    "form.settle.many",
    h("label.cluster", all, `Tick all ${counted(entries.length, "call")}`),
    h(
      "ul.card.batch",
      entries.map((entry) => entry.element),
    ),
    h("fieldset", h("legend", "Decide"), h("div.choices", options)),
    reasonField(),
    h("div.cluster", button, signed),
    summary,
  );
  const values = () => Object.fromEntries(new FormData(form));
  const open = () => entries.filter((entry) => !entry.box.disabled);
  let [session, batchId, chosen] = [context.session, randomId(), []];

  function adjust() {
    const { action } = values();
    chosen = [];
    for (const entry of open()) {
      const isMeant = entry.box.checked && action;
      const obstacle = isMeant && obstacleTo(action, entry.history);
      if (isMeant && !obstacle) chosen.push(entry);
      entry.tell(
        obstacle ? "in_doubt" : "decision",
        obstacle ? `Left alone: ${obstacle}.` : isMeant ? `To be recorded: \`${action}\`` : "",
      );
    }
    button.textContent = `Record ${action ?? "a decision"} for ${counted(chosen.length, "call")}`;
    button.disabled = !chosen.length;
    signed.replaceChildren(signature(session));
  }

  /** Returns the problem if the others are not to be tried. */
  async function decide(entry, decision) {
    const requestId = `${batchId}-${shortKey(entry.history.call.idempotency_key)}`;
    const result = decision.action === "adopt" && entry.history.call.exec ? '""' : undefined;
    try {
      await sendDecision(entry.history, { ...decision, result, requestId }, session);
      entry.isRecorded = true;
      entry.tell("succeeded", `Recorded: \`${decision.action}\``);
    } catch (problem) {
      if (!["wrong_status", "not_found"].includes(problem.code)) return problem;
      entry.tell("failed", `Not recorded: ${problem.message}`);
    }
    Object.assign(entry.box, { checked: false, disabled: true });
  }

  async function submit(event) {
    event.preventDefault();
    const [decision, batch] = [values(), chosen];
    let fault;
    form.inert = true;
    for (const entry of batch) {
      button.textContent = `Recording ${batch.indexOf(entry) + 1} of ${batch.length}…`;
      fault ??= await decide(entry, decision);
    }
    if (fault?.code === "forbidden") session = await context.readSession().catch(() => session);
    const recorded = batch.filter((entry) => entry.isRecorded).map((entry) => entry.history.call);
    const turns = [...new Map(recorded.map((call) => [call.run_id, call])).values()];
    const outlooks = await Promise.all(turns.map(outlookOf));
    const lost =
      fault?.code === "unreachable" ? ". One more may have been recorded; sending the rest again is safe." : ".";
    const count = h(
      "p.notice",
      { "data-tone": recorded.length === batch.length ? "succeeded" : "failed" },
      h("strong", `Recorded ${decision.action} for ${recorded.length} of ${counted(batch.length, "call")}.`),
      fault && h("span", "It stopped there: ", withCode(fault.message), lost),
      !fault && recorded.length < batch.length && h("span", "The list says why the others were not."),
    );
    const notices = turns.map(
      (call, index) => outlooks[index] && outlookNotice(outlooks[index], jobLink(call.job), ": "),
    );
    summary.replaceChildren(count, ...notices.filter(Boolean));
    if (!fault) draftReason = "";
    form.inert = false;
    adjust();
    count.scrollIntoView({ block: "center" });
  }

  form.elements.reason.value = draftReason;
  adjust();
  form.addEventListener("input", ({ target }) => {
    if (target === all) open().forEach((entry) => (entry.box.checked = all.checked));
    if (target.name) [batchId, draftReason] = [randomId(), values().reason];
    adjust();
  });
  form.addEventListener("submit", submit);
  return form;
}

async function found(context) {
  const { histories, hasMore } = await findCalls(context);
  const more =
    hasMore &&
    h(
      "p.notice",
      { "data-tone": "pending" },
      "More calls may fit than are listed. Settle these and list again, or narrow the filter.",
    );
  if (!histories.length) return [more, empty("No call that fits waits for a decision", "Try fewer filters.")];
  const mayDecide = context.session.may_decide.length > 0;
  return [
    more,
    mayDecide ? manyForm(context, histories) : empty(`Signed in as an ${context.session.role}, you cannot decide`),
  ];
}

export async function manyView(context) {
  const title = "Settle many calls";
  const list = await found(context).catch(refusedFilter);
  return {
    title,
    body: [
      heading(title),
      filterForm(context, { button: "List", placeholder: "Text in arguments, results or ids" }),
      list,
    ],
  };
}
