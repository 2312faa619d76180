// What each decision says, and sending one.

import * as api from "./api.js";
import { h } from "./dom.js";
import { lacksOnlyReceipt } from "./format.js";

/** What choosing each action says, and what follows from it. */
const ACTIONS = {
  adopt: ["It happened", "Count it as succeeded. It will not run again."],
  rerun: ["It did not happen", "Let it run again. If it did happen, it happens twice."],
  fail: ["Count it as failed", "The job is told that it failed, and may try again."],
  skip: ["Skip it", "The job goes on without it."],
  approve: ["Approve", "Allow one execution, with exactly these arguments."],
  deny: ["Deny", "It fails, and is not tried again in this turn."],
  invalidate: ["Void its receipt", "It executes again when it is next asked for."],
};

const WITHOUT_RECEIPT = {
  adopt: ["Give its result", "The job goes on with the result that you type."],
  rerun: ["Run it again", "It has happened once, so it happens twice."],
};

const anyValue = (fields) =>
  fields.includes("*")
    ? "any arguments match, whatever the amount or the recipient"
    : [
        "any value of ",
        fields.map((field, index) => [index > 0 && ", ", h("code", field)]),
        " matches, even another amount or recipient",
      ];

const whenDiverged = (fields) => ({
  approve: ["It is a new call", "It runs as well as the earlier one, once, with exactly these arguments."],
  same: [
    "It is the earlier call",
    ["It does not run, and the job gets the earlier outcome. From now on ", h("strong", anyValue(fields)), "."],
  ],
  gone: [
    "The earlier call is no longer asked for",
    "It stops holding up new calls, so this one runs when the job next asks for it.",
  ],
});

export const wordsFor = (action, { call, differs }) =>
  (call.diverged_from && whenDiverged(differs)[action]) ||
  (lacksOnlyReceipt(call) && WITHOUT_RECEIPT[action]) ||
  ACTIONS[action];

/** `obstacle` says why it cannot be chosen. */
export function choice(action, [title, consequence], obstacle) {
  return h(
    "label.choice",
    h("input", { type: "radio", name: "action", value: action, required: true, disabled: Boolean(obstacle) }),
    h("span", h("strong", title), " ", h("code", action), h("span.dim", obstacle || consequence)),
  );
}

export const reasonField = () =>
  h(
    "label.field",
    h("span", "Reason"),
    h("textarea", {
      name: "reason",
      "data-place": "reason",
      rows: 2,
      required: true,
      placeholder: "What you checked, or why",
    }),
  );

export const signature = ({ name }) => h("span.dim.signature", "Recorded under the name ", h("bdi", name), ".");

export const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/**
 * It is refused unless the call is still as `history` shows it, and the sign-in is still `session`.
 * The same `requestId` for the same content makes a second try safe when the first answer was lost.
 */
export function sendDecision(history, { action, reason, result, requestId }, session) {
  const members = { idempotency_key: history.call.idempotency_key, action, reason };
  const guards = { last_event: history.events.at(-1).seq, request_id: requestId };
  return api.call("call.resolve", { ...members, ...guards }, { exact: { result }, signer: session.signer });
}

/** Null if that cannot be found out: the decision stands all the same. */
export const outlookOf = ({ job, run_id }) => api.call("job.outlook", { job, run_id }).catch(() => null);
