// The form that records a decision. The service says which actions apply.

import * as api from "./api.js";
import { h, toast } from "./dom.js";
import { problemBox } from "./parts.js";

/** What choosing each action says, and what follows from it. */
const ACTIONS = {
  adopt: ["It happened", "Count it as succeeded. It will not run again."],
  rerun: ["It did not happen", "Let it run again. If it did happen, it happens twice."],
  fail: ["Count it as failed", "The job is told that it failed, and may try again."],
  skip: ["Skip it", "The job goes on without it."],
  approve: ["Approve", "Allow one execution, with exactly these arguments."],
  deny: ["Deny", "It fails, and is never retried."],
  same: ["It is the earlier call", "It does not run; the job gets the earlier outcome."],
  gone: ["The earlier call is gone", "The job no longer asks for that one, so it stops holding up new calls."],
  invalidate: ["Void its receipt", "It executes again when it is next asked for."],
};
/** `rerun`, for a call that is known to have happened. */
const REPEAT = ["Run it again", "It has happened once, so it happens twice."];

const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

function choice(action, unseen, call) {
  const blocked = action === "approve" && unseen.cut;
  const [title, consequence] = (action === "rerun" && call.doubt?.endsWith("_receipt") && REPEAT) || ACTIONS[action];
  return h(
    "label.choice",
    h("input", { type: "radio", name: "action", value: action, required: true, disabled: blocked }),
    h(
      "span",
      h("strong", title),
      " ",
      h("code", action),
      h("span.dim", blocked ? "Only once the whole arguments are shown." : consequence),
    ),
  );
}

function resultField(call) {
  const [label, help] = call.exec
    ? [
        "What the command printed",
        "Replayed as its stdout, exactly as typed. Leave it empty if the job does not read it.",
      ]
    : ["What it returned, as JSON", "Replayed to the job. Empty means null."];
  return h(
    "label.field",
    h("span", label),
    h("textarea.code", { name: "result", rows: 2, spellcheck: "false" }),
    h("span.dim", help),
  );
}

/** The adopted result as JSON text. Throws if what was typed is not one JSON value. */
function resultText(call, typed) {
  if (call.exec) return JSON.stringify(typed);
  if (!typed.trim()) return undefined;
  try {
    JSON.parse(typed);
  } catch (error) {
    throw new api.Problem({ message: "the result is not JSON", hint: `put text in double quotes. ${error.message}` });
  }
  return typed;
}

function refusal(problem, context) {
  if (problem.code === "unreachable") problem.hint = "the decision may have been recorded. Sending it again is safe.";
  const isOutdated = ["wrong_status", "not_found"].includes(problem.code);
  return problemBox(
    problem,
    isOutdated && h("button", { type: "button", onclick: () => context.show() }, "Show the call as it is now"),
  );
}

/** `unseen` says how the arguments on screen fall short; `draft` is the form that this one replaces. */
export function settleForm(context, { call, actions, events }, { unseen, draft, onSettled }) {
  const { role, name, may_decide } = context.session;
  const isSettled = Boolean(call.finished_at) && !call.unproven;
  // The service would refuse anyway; this spares filling in a form for nothing.
  const mayDecide = actions.some((action) => may_decide.includes(action));
  if (!actions.length) return null;
  if (!mayDecide) return !isSettled && h("p.dim", `Signed in as an ${role}, you cannot decide on this call.`);

  const result = resultField(call);
  const consent = h(
    "label.consent",
    h("input", { type: "checkbox", name: "consent" }),
    "Approve without reading the masked parts of the arguments",
  );
  const reason = h(
    "label.field",
    h("span", "Reason"),
    h("textarea", { name: "reason", rows: 2, required: true, placeholder: "What you checked, or why" }),
  );
  const [button, complaint] = [h("button.primary", "Record the decision"), h("div.complaint")];
  const form = h(
    "form.settle",
    h(
      "fieldset",
      h("legend", "Decide"),
      h(
        "div.choices",
        actions.map((action) => choice(action, unseen, call)),
      ),
    ),
    result,
    consent,
    reason,
    complaint,
    h("div.cluster", button, h("span.dim", "Kept for ever, under the name ", h("bdi", name), ".")),
  );
  const values = () => Object.fromEntries(new FormData(form));
  // The same id for the same content makes a second try safe when the first answer was lost.
  let requestId;

  function adjust() {
    requestId = randomId();
    result.hidden = values().action !== "adopt";
    consent.hidden = !(values().action === "approve" && unseen.masked);
    form.elements.consent.required = !consent.hidden;
  }

  async function submit(event) {
    event.preventDefault();
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    complaint.replaceChildren();
    try {
      const { action, reason, result } = values();
      const members = {
        idempotency_key: call.idempotency_key,
        action,
        reason,
        last_event: events.at(-1).seq,
        request_id: requestId,
      };
      const exact = { result: action === "adopt" ? resultText(call, result) : undefined };
      const decision = await api.call("call.resolve", members, { exact });
      toast("Recorded: ", h("strong", action), " for ", h("bdi", call.tool));
      if (form.isConnected) onSettled(decision);
    } catch (problem) {
      complaint.append(refusal(problem, context));
      button.ariaDisabled = null;
    }
  }

  if (draft) ["reason", "result"].forEach((field) => (form.elements[field].value = draft.elements[field].value));
  adjust();
  form.addEventListener("input", adjust);
  form.addEventListener("submit", submit);
  form.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
  );
  return isSettled ? h("details.rare", h("summary", "Make this call run again"), form) : form;
}
