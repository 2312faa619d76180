// What a timeline draws, and where. Nothing here touches the DOM or the service.
//
// Each run is three zones: `lead` (what it decided and replayed on starting), `time` (its calls,
// on a scale of its own) and `gap` (what was decided after it, while nothing ran).

import { inOrder } from "./rows.js";

/** Of a call that was tried more often, only the latest attempts and decisions are drawn. */
const MARKS_PER_CALL = 24;
/** A run that none of the calls met is drawn only if it is among the latest so many. */
const IDLE_RUNS = 8;

const ms = (time) => Date.parse(time);

/** Whether the call's row alone tells its whole story, so that its history is not needed. */
export const isPlain = (call) =>
  call.attempt === 1 && !call.decision && ["succeeded", "failed", "running"].includes(call.status);

/** When it was first asked for. `events` are its history, unless it is plain. */
export const askedAt = (call, events) => ms(events?.[0].at ?? call.started_at);

function plainStory(call) {
  const end = call.finished_at && ms(call.finished_at);
  return {
    bars: [{ runId: call.run_id, start: ms(call.started_at), end, tone: call.status, unproven: call.unproven }],
    notes: [],
  };
}

function storyFrom(call, events) {
  const [bars, notes] = [new Map(), []];
  for (const event of events) {
    const [detail, at] = [JSON.parse(event.detail), ms(event.at)];
    const close = (attempt, tone) =>
      Object.assign(bars.get(attempt) ?? {}, { end: at, tone, unproven: detail.unproven });
    if (event.type === "call.begin") bars.set(detail.attempt, { runId: event.run_id, start: at, tone: "in_doubt" });
    if (event.type === "call.finish" && !detail.late) close(detail.attempt, detail.status);
    if (event.type === "call.hold") notes.push({ at, label: "asked", title: "It asked for approval" });
    if (event.type === "call.decision") {
      const { action, rule, evidence, decided_by, reason } = event.decision;
      if (rule === "release") close(evidence.attempt, "pending");
      notes.push({ at, label: action, title: `${action}, by ${decided_by}: ${reason}` });
    }
  }
  if (call.status === "running") Object.assign(bars.get(call.attempt) ?? {}, { tone: "running" });
  return { bars: [...bars.values()].slice(-MARKS_PER_CALL), notes: notes.slice(-MARKS_PER_CALL) };
}

/** The run during or after which something happened, and the zone for it. */
function placeOfMoment(runs, at) {
  const run = runs.findLast((run) => run.start <= at) ?? runs[0];
  if (run.resumed && at === run.start) return { run, zone: "lead" };
  return { run, zone: run.isOpen || at <= run.end ? "time" : "gap" };
}

/**
 * `histories` has the events of the calls that are not plain, by key. `covers` says whether `calls` reach
 * the job's `start` and `end`; where they do not, a run's scale spans only what they did. `replies` are the events
 * of the model's calls. The first `leftOut` runs are not drawn, and the run with the id `wanted` is.
 */
export function layOut({ job, calls, histories, replies, covers, leftOut, wanted, now }) {
  const runs = job.runs.map((run, index) => ({
    id: run.run_id,
    number: index + 1,
    status: run.status,
    isOpen: !run.ended_at,
    resumed: Boolean(run.previous_run_id),
    isClean: !run.new_turn,
    turn: run.turn,
    previousId: run.previous_run_id,
    start: ms(run.started_at),
    end: run.status === "running" ? now : ms(run.ended_at ?? run.started_at),
    moments: [],
    used: new Set(),
    showsEnd: false,
  }));
  const byId = new Map(runs.map((run) => [run.id, run]));
  for (const run of runs) run.opener = byId.get(run.previousId)?.opener ?? run;
  const rows = calls.map((call) => {
    const events = histories.get(call.idempotency_key);
    const story = events ? storyFrom(call, events) : plainStory(call);
    const bars = story.bars.map((bar) => ({ ...bar, run: byId.get(bar.runId), zone: "time" }));
    const notes = story.notes.map((note) => ({ ...note, ...placeOfMoment(runs, note.at) }));
    const replays = (call.replayed_in ?? []).map((id) => ({ run: byId.get(id), zone: "lead" }));
    // A run may have started between the reading of the job and that of its calls.
    const known = (marks) => marks.filter((mark) => mark.run);
    const at = askedAt(call, events);
    return {
      call,
      at,
      run: byId.get(events?.[0].run_id ?? call.run_id),
      bars: known(bars),
      notes,
      replays: known(replays).slice(-MARKS_PER_CALL),
    };
  });
  const replyRows = replies
    .map((event) => ({ reply: JSON.parse(event.detail), at: ms(event.at), run: byId.get(event.run_id), zone: "time" }))
    .filter((row) => row.run?.number > leftOut);
  for (const mark of [...rows.flatMap((row) => [...row.bars, ...row.notes, ...row.replays]), ...replyRows]) {
    mark.run.used.add(mark.zone);
    if (mark.zone === "time") mark.run.moments.push(...[mark.start, mark.end, mark.at].filter(Boolean));
    if (mark.start && !mark.end) mark.run.showsEnd = true;
  }
  // A call that a later run was the first to make shows that the runs before it are over.
  const reached = covers.end ? Infinity : Math.max(...rows.map((row) => row.bars[0]?.run.number ?? 0));
  for (const run of runs) {
    run.showsEnd ||= run.number < reached && run.status !== "running";
    const showsStart = covers.start || !run.moments.length;
    const moments = [...run.moments, ...(showsStart ? [run.start] : []), ...(run.showsEnd ? [run.end] : [])];
    [run.from, run.to] = [Math.min(...moments), Math.max(...moments)];
  }
  const idleRuns = covers.start && covers.end ? IDLE_RUNS : 1;
  const drawn = runs.filter(
    (run) => run.used.size || run.id === wanted || run.number > Math.max(leftOut, runs.length - idleRuns),
  );
  const hasTurns = runs.some((run) => run.turn || !run.isClean);
  return {
    runs: drawn,
    rows: inOrder(rows, replyRows, hasTurns),
    ofInterest: byId.get(wanted) ?? runOfInterest(drawn, rows),
  };
}

/** Where a call was left in doubt or failed; else the latest run that crashed or failed; else the latest. */
function runOfInterest(runs, rows) {
  const where = (status) => rows.findLast((row) => row.call.status === status)?.bars.at(-1)?.run;
  const wentWrong = runs.findLast((run) => run.status === "crashed" || run.status === "failed");
  return where("in_doubt") ?? where("failed") ?? wentWrong ?? runs.at(-1);
}

/** How far along its run's scale a moment lies, from 0 to 1. */
export const fraction = (run, at) => (at - run.from) / Math.max(1, run.to - run.from);
