// One job: its state, then its timeline, runs, decisions, events or packet.

import { h, href } from "./dom.js";
import { capitalized, counted, dollars, duration, number, preview, totalCalls } from "./format.js";
import { packetTab } from "./packet.js";
import {
  OLDEST_FIRST,
  PAGE_ROWS,
  actionTag,
  badge,
  callHref,
  choices,
  empty,
  facts,
  heading,
  labelTags,
  moment,
  pager,
  table,
} from "./parts.js";
import { timelineTab } from "./timeline.js";

const LATEST_DECISIONS = 200;

function runsTab(_, job) {
  const numbers = new Map(job.runs.map((run, index) => [run.run_id, index + 1]));
  const card = (run, index) => {
    const id = (text) => text && h("code", text);
    const resumed = numbers.get(run.previous_run_id);
    const start = index === 0 ? "First run" : resumed ? `Resumes run ${resumed}` : run.new_turn ? "New turn" : "Clean start";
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

const tokens = (usage) => `${number(usage?.input_tokens ?? 0)} tokens in, ${number(usage?.output_tokens ?? 0)} out`;

function eventLine(event) {
  if (!["model.reply", "call.shared"].includes(event.type)) return preview(event.detail);
  const { model, usage, cost_usd: cost, job, tool, differs } = JSON.parse(event.detail);
  if (event.type === "model.reply") return [model, tokens(usage), cost && dollars(cost)].filter(Boolean).join(" · ");
  const lost = differs?.length ? `. Not applied: ${differs.join(", ")}` : "";
  return `${tool} did not run here: it got the receipt of job ${job}${lost}`;
}

async function eventsTab(context, job) {
  const page = await context.read("job.events", { job: job.job, cursor: context.parameters.cursor, limit: PAGE_ROWS });
  const row = (event) => [
    number(event.seq),
    h("code", event.type),
    event.idempotency_key && h("a.row.name", { href: callHref(event) }, h("bdi", event.tool)),
    h("bdi.args.clamped", eventLine(event)),
    moment(event.at),
  ];
  return [
    table("events", ["No.", "Event", "Call", "Detail", "When"], page.events.map(row)),
    pager(context, page.next_cursor, OLDEST_FIRST),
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
    h("span", h("strong", parts.filter(Boolean).join(", ")), ". A turn cannot succeed while a call of its own is undecided."),
    h("a.button.primary", { href: href("inbox", { job }) }, "Open in the inbox"),
  );
}

export async function jobView(context) {
  const { job: name = "", tab: wanted } = context.parameters;
  const tab = TABS.has(wanted) ? wanted : "timeline";
  const job = await context.read("job.get", { job: name, max_decisions: LATEST_DECISIONS });
  const tabs = [...TABS.keys()].map((other) => [
    href("job", { job: name, tab: other }),
    other === tab,
    capitalized(other),
  ]);
  const figures = {
    Runs: number(job.runs.length),
    Calls: number(totalCalls(job.counts)),
    "Time in runs": duration(job.elapsed_s * 1000),
    Model: job.model.calls > 0 && `${counted(job.model.calls, "call")}, ${tokens(job.model)}`,
    Cost: job.cost_usd > 0 && dollars(job.cost_usd),
  };
  const about = h(
    "div",
    h("div.title", heading(h("bdi", name)), badge(job.status), labelTags(job.labels)),
    job.goal && h("p.goal.prose", { tabindex: job.goal.length > 200 && 0 }, h("bdi", job.goal)),
  );
  const body = [
    h("div.job-head", about, facts(figures)),
    waitingNotice(job),
    choices("tabs", "Parts of the job", tabs),
    await TABS.get(tab)(context, job),
  ];
  return { title: name, body, live: tab !== "packet" };
}
