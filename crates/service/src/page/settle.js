// The form that records a decision. The service says which actions apply.

import { choice, outlookOf, randomId, reasonField, sendDecision, signature, wordsFor } from "./actions.js";
import * as api from "./api.js";
import { h, toast } from "./dom.js";
import { callLine, jobLink, outlookNotice, problemBox } from "./parts.js";

/** What was typed, by the call's key, until it is recorded. It may be secret, so it is in memory only. */
const drafts = new Map();

function resultField({ call, require }) {
  const [label, help] = call.exec
    ? [
        "What the command printed",
        "Replayed as its stdout, exactly as typed. Leave it empty if the job does not read it.",
      ]
    : [
        "What it returned, as JSON",
        [
          "Replayed to the job. ",
          require ? ["Its rule requires: ", h("code", require.join(", "))] : "Empty means null.",
        ],
      ];
  return h(
    "label.field",
    h("span", label),
    h("textarea.code", { name: "result", "data-place": "result", rows: 2, spellcheck: "false" }),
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

const recordedLine = ({ action, call }, job) => [
  "Recorded: ",
  h("strong", action),
  " for ",
  callLine(call),
  " of ",
  job,
];

/** For the view that follows a decision: which call was decided, and whether anything will resume its job. */
export async function receipt(recorded) {
  const outlook = recorded && (await outlookOf(recorded.call));
  return outlook && outlookNotice(outlook, recordedLine(recorded, jobLink(recorded.call.job)), ". ");
}

/**
 * `unseen` says how the arguments on screen fall short. `onSettled` gets the decision and what `receipt` takes;
 * `onRefused` gets the refusal of a decision that the call or the sign-in has outdated.
 */
export function settleForm(context, history, { unseen, onSettled, onRefused }) {
  const [{ call, actions, events }, { session }] = [history, context];
  const isSettled = Boolean(call.finished_at) && !call.unproven;
  if (!actions.length) return null;
  // The service would refuse anyway; this spares filling in a form for nothing.
  if (!actions.some((action) => session.may_decide.includes(action)))
    return !isSettled && h("p.dim", `Signed in as an ${session.role}, you cannot decide on this call.`);

  const result = resultField(history);
  const consent = h(
    "label.consent",
    h("input", { type: "checkbox", name: "consent" }),
    "Approve without reading the masked parts of the arguments",
  );
  const obstacle = (action) => action === "approve" && unseen.cut && "Only once the whole arguments are shown.";
  const options = actions.map((action) => choice(action, wordsFor(action, history), obstacle(action)));
  const [button, complaint] = [h("button.primary", "Record the decision"), h("div.complaint")];
  const [key, version] = [call.idempotency_key, events.at(-1).seq];
  const form = h(
    "form.settle",
    { "data-keep": JSON.stringify([key, version, actions, unseen, session.signer]) },
    h("fieldset", h("legend", "Decide"), h("div.choices", options)),
    result,
    consent,
    reasonField(),
    complaint,
    h("div.cluster", button, signature(session)),
  );
  const values = () => Object.fromEntries(new FormData(form));
  let requestId;

  function adjust() {
    requestId = randomId();
    result.hidden = values().action !== "adopt";
    consent.hidden = !(values().action === "approve" && unseen.masked);
    form.elements.consent.required = !consent.hidden;
  }

  function complain(problem) {
    if (problem.code === "unreachable") problem.hint = "the decision may have been recorded. Sending it again is safe.";
    complaint.append(problemBox(problem));
    complaint.scrollIntoView({ block: "nearest" });
  }

  async function submit(event) {
    event.preventDefault();
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    complaint.replaceChildren();
    try {
      const { action, reason, result } = values();
      const sent = { action, reason, result: action === "adopt" ? resultText(call, result) : undefined, requestId };
      const decision = await sendDecision(history, sent, session);
      drafts.delete(key);
      toast(recordedLine({ action, call }, h("bdi", call.job)));
      if (!context.signal.aborted) onSettled(decision, { action, call });
    } catch (problem) {
      button.ariaDisabled = null;
      if (context.signal.aborted) toast("Not recorded for ", callLine(call), `: ${problem.message}`);
      else if (["wrong_status", "not_found", "forbidden"].includes(problem.code))
        await onRefused(problem).catch(() => complain(problem));
      else complain(problem);
    }
  }

  const draft = drafts.get(key);
  if (draft) ["reason", "result"].forEach((field) => (form.elements[field].value = draft[field]));
  // The words outlive a change of the call. The choice must be made anew.
  for (const radio of form.querySelectorAll("[name=action]:enabled"))
    radio.checked = draft?.version === version && draft.action === radio.value;
  adjust();
  form.addEventListener("input", () => {
    adjust();
    drafts.set(key, { ...values(), version });
  });
  form.addEventListener("submit", submit);
  form.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
  );
  return isSettled ? h("details.rare", h("summary", "Make this call run again"), form) : form;
}
