// One job: its state, then its timeline, runs, decisions, events or packet.

import { h, href } from "./dom.js";
import { eventsTab } from "./events.js";
import { labelLinks } from "./filters.js";
import { capitalized, counted, dollars, duration, number, tokens, totalCalls } from "./format.js";
import { packetTab } from "./packet.js";
import {
  actionTag,
  badge,
  callHref,
  choices,
  empty,
  facts,
  heading,
  lastHeard,
  moment,
  outlookNotice,
  table,
} from "./parts.js";
import { timelineTab } from "./timeline.js";

const LATEST_DECISIONS = 200;

function runsTab(_, job) {
  const numbers = new Map(job.runs.map((run, index) => [run.run_id, index + 1]));
  const card = (run, index) => {
    const id = (text) => text && h("code", text);
    const resumed = numbers.get(run.previous_run_id);
    const start =
      index === 0 ? "First run" : resumed ? `Resumes run ${resumed}` : run.new_turn ? "New turn" : "Clean start";
    const details = {
      Started: moment(run.started_at),
      [run.status === "crashed" ? "Last sign of life" : "Ended"]: run.ended_at && moment(run.ended_at),
      "Started by": run.started_by && h("bdi", run.started_by),
      Turn: id(run.turn),
      Style: run.style,
      "Run id": id(run.run_id),
      "Provider session": id(run.provider_session_id),
      Trace: id(run.trace_id),
    };
    return h(
      "section.card.padded",
      h("div.title", h("h2", `Run ${index + 1}`), badge(run.status), h("span.dim", start)),
      run.failure &&
        h("p.prose", h("strong", `${capitalized(run.failure.class)} failure: `), h("bdi", run.failure.message)),
      run.summary && h("p.prose", h("bdi", run.summary)),
      facts(details),
      h("a", { href: href("job", { job: job.job, run: run.run_id }) }, "Its calls, in the timeline"),
    );
  };
  return job.runs.map(card).reverse();
}

function decisionsTab(_, { decisions }) {
  if (!decisions.length)
    return empty("No decision was needed", "A call that is in doubt or held gets one, and it is kept for ever.");
  const row = (decision) => [
    // `same` and `gone` remove their call, so there is none to open.
    ["same", "gone"].includes(decision.action)
      ? h("bdi.name", decision.tool)
      : h("a.row.name", { href: callHref(decision) }, h("bdi", decision.tool)),
    actionTag(decision.action),
    h("bdi.prose.clamped", decision.reason),
    h("bdi", decision.decided_by),
    moment(decision.decided_at),
  ];
  return [
    table("decisions", ["Call", "Decision", "Reason", "By", "When"], decisions.map(row).reverse()),
    decisions.length === LATEST_DECISIONS &&
      h("p.dim", `These are the latest ${LATEST_DECISIONS}. The events hold all of them.`),
  ];
}

const TABS = new Map([
  ["timeline", timelineTab],
  ["runs", runsTab],
  ["decisions", decisionsTab],
  ["events", eventsTab],
  ["packet", packetTab],
]);

function waitingNotice({ job, counts: { in_doubt: doubted, awaiting_approval: held } }) {
  if (!doubted && !held) return null;
  const parts = [
    doubted && `${counted(doubted, "call")} in doubt`,
    held && `${counted(held, "call")} awaiting approval`,
  ];
  return h(
    "div.notice.inline",
    { "data-tone": doubted ? "in_doubt" : "awaiting_approval" },
    h(
      "span",
      h("strong", parts.filter(Boolean).join(", ")),
      ". A turn cannot succeed while a call of its own is undecided.",
    ),
    h("a.button.primary", { href: href("inbox", { job }) }, "Open in the inbox"),
  );
}

export async function jobView(context) {
  const { job: name = "", tab: wanted } = context.parameters;
  const tab = TABS.has(wanted) ? wanted : "timeline";
  const [job, outlook] = await Promise.all([
    context.read("job.get", { job: name, max_decisions: LATEST_DECISIONS }),
    context.read("job.outlook", { job: name }),
  ]);
  const tabs = [...TABS.keys()].map((other) => [
    href("job", { job: name, tab: other }),
    other === tab,
    capitalized(other),
  ]);
  const figures = {
    Runs: number(job.runs.length - (job.earlier_runs ?? 0)),
    Calls: number(totalCalls(job.counts)),
    "Time in runs": duration(job.elapsed_s * 1000),
    Model: job.model.calls > 0 && `${counted(job.model.calls, "call")}, ${tokens(job.model)}`,
    Cost: job.cost_usd > 0 && dollars(job.cost_usd),
  };
  const about = h(
    "div",
    h("div.title", heading(h("bdi", name)), badge(job.status), lastHeard(job.heard_at), labelLinks(job.labels)),
    job.goal && h("p.goal.prose", { tabindex: job.goal.length > 200 && 0 }, h("bdi", job.goal)),
  );
  const body = [
    h("div.job-head", about, h("div", facts(figures), job.earlier_runs && h("p.dim.since", "since the clean start"))),
    waitingNotice(job) || (!["live", "done"].includes(outlook.next) && outlookNotice(outlook)),
    choices("tabs", "Parts of the job", tabs),
    await TABS.get(tab)(context, job),
  ];
  return { title: name, body, live: true };
}
