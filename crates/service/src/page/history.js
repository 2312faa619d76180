// A call's events, as a story.

import { h } from "./dom.js";
import { capitalized, counted, preview, statusOf, words } from "./format.js";
import { actionTag, moment } from "./parts.js";
import { valueBlock } from "./value.js";

const LATEST_EVENTS = 200;
const BRING_ARGUMENTS = ["call.begin", "call.hold", "call.differs", "call.disclose"];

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
    case "call.decision": {
      const grounds = detail.rule === "resolve" ? null : h("span.dim", ` (rule: ${words(detail.rule)})`);
      return [
        "decision",
        [actionTag(detail.action), detail.action === "proceed" ? " as a new call, by " : " by ", h("bdi", detail.decided_by), grounds],
        h("bdi", detail.reason),
      ];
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

function entry(event) {
  const [tone, headline, text] = told(event);
  const payload = h(
    "details",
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

export function historyList({ call, events }) {
  const hidden = events.length - LATEST_EVENTS;
  const replays = call.replayed_in?.length;
  return h(
    "ol.history",
    hidden > 0 && h("li", { "data-tone": "skipped" }, `${counted(hidden, "earlier event")}: see the job's events`),
    events.slice(-LATEST_EVENTS).map(entry),
    replays &&
      h(
        "li",
        { "data-tone": "replay" },
        h("div.headline", `Its receipt was replayed in ${counted(replays, "run")}`),
        h("p.dim", call.replayed_in.join(", ")),
      ),
  );
}
