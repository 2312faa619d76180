// A call's events, as a story.

import { h } from "./dom.js";
import { capitalized, counted, preview, statusOf, words } from "./format.js";
import { actionTag, moment } from "./parts.js";
import { valueBlock } from "./value.js";

const LATEST_EVENTS = 200;
const BRING_ARGUMENTS = ["call.begin", "call.hold", "call.differs", "call.disclose"];

export const decisionLine = ({ action, rule, decided_by }) => [
  actionTag(action),
  action === "proceed" ? " as a new call, by " : " by ",
  h("bdi", decided_by),
  rule !== "resolve" && h("span.dim", ` (rule: ${words(rule)})`),
];

/** The tone, the headline and the text under it. */
function told(event) {
  const detail = JSON.parse(event.detail);
  switch (event.type) {
    case "call.begin":
      return ["running", `Attempt ${detail.attempt} began`, detail.by && h("bdi", `Asked for by ${detail.by}.`)];
    case "call.finish": {
      const ending = detail.status === "in_doubt" ? "ended in doubt" : statusOf(detail);
      return [
        detail.unproven ? "in_doubt" : detail.status,
        `Attempt ${detail.attempt} ${ending}`,
        detail.late && "Reported late, after it was cut off.",
      ];
    }
    case "call.hold":
      return [
        "awaiting_approval",
        detail.reason === "diverged" ? "Held: it resembles an earlier call" : "Held for approval",
      ];
    case "call.decision":
      return ["decision", decisionLine(event.decision), h("bdi", event.decision.reason)];
    case "call.loosen":
    case "call.gone": {
      const meaning = detail.loose_fields
        ? `A later call was taken for this one. From then on, any value matches in: ${detail.loose_fields.join(", ")}.`
        : "It is no longer asked for, so it holds up no new call.";
      return ["decision", decisionLine(event.decision), [h("bdi", event.decision.reason), "\n", h("bdi.dim", meaning)]];
    }
    case "call.differs":
      return [
        "replay",
        "Asked for again with other values",
        h("bdi", `It got the receipt, and nothing ran. Not applied: ${detail.fields.join(", ")}.`),
      ];
    case "call.disclose":
      return ["awaiting_approval", "Its concealed arguments were kept for the approver"];
    default:
      return ["skipped", capitalized(event.type.replace(".", " ")), preview(event.detail)];
  }
}

function entry(event, showing) {
  const [tone, headline, text] = told(event);
  const payload = h(
    "details",
    { "data-keep": JSON.stringify([event.seq, showing, event.payload?.length]) },
    h("summary", BRING_ARGUMENTS.includes(event.type) ? "Arguments" : "Outcome"),
  );
  payload.addEventListener("toggle", () => payload.append(valueBlock(event.payload)), { once: true });
  return h(
    "li",
    { "data-tone": tone },
    h(
      "div.headline",
      h("span", headline),
      h("span.dim", { title: `Event ${event.seq}, run ${event.run_id}` }, moment(event.at)),
    ),
    text && h("p.prose", text),
    event.payload && payload,
  );
}

export function historyList({ call, events }, showing) {
  const hidden = events.length - LATEST_EVENTS;
  const replays = call.replayed_in?.length;
  return h(
    "ol.history",
    hidden > 0 && h("li", { "data-tone": "skipped" }, `${counted(hidden, "earlier event")}: see the job's events`),
    events.slice(-LATEST_EVENTS).map((event) => entry(event, showing)),
    replays &&
      h(
        "li",
        { "data-tone": "replay" },
        h("div.headline", `Its receipt was replayed in ${counted(replays, "run")}`),
        h("p.dim", call.replayed_in.join(", ")),
      ),
  );
}
