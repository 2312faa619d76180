//! The completion summary: what a job did, for whoever must answer for it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::{code, counted};
use crate::model::*;

/// The summary of the current lineage, but for its receipts.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub schema_version: u32,
    pub job: String,
    pub status: RunStatus,
    pub goal: Option<String>,
    /// The job has other turns. The runs, decisions and calls here are this one's, and the totals the whole job's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn_only: bool,
    /// It is of a turn in which nothing happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_empty_turn: bool,
    pub runs: Vec<RunView>,
    pub counts: Counts,
    pub decisions: Vec<Decided>,
    /// The failures that may have acted all the same.
    #[serde(default)]
    pub unproven: Vec<CallView>,
    pub trace_ids: Vec<String>,
    /// Time spent in runs, not counting the gaps between them.
    pub elapsed_s: f64,
    /// Of tools and models together.
    pub cost_usd: f64,
    #[serde(default)]
    pub model: ModelTotals,
    /// The hash of the job's latest event.
    pub head: Digest,
}

/// A decision, with what came of it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Decided {
    #[serde(flatten)]
    pub decision: Decision,
    /// The call in a few words; absent if its row was removed.
    pub call: Option<String>,
    /// The call's status now.
    pub outcome: Option<CallStatus>,
    pub attempts: u32,
}

/// The JSON file: the summary, then each write's receipt.
#[derive(JsonSchema)]
pub struct Completion {
    #[serde(flatten)]
    pub summary: Summary,
    pub writes: Vec<CallView>,
}

/// The Markdown form, up to the heading under which the receipts follow.
pub fn render(summary: &Summary) -> String {
    let mut text = format!("# Job {}: {}\n\n", code(&summary.job, 200), summary.status);
    if let Some(goal) = &summary.goal {
        text += &format!("Goal: {}\n\n", code(goal, 2000));
    }
    let mut runs = format!(" in {}", counted(summary.runs.len() as u64, "run"));
    if summary.turn_only {
        text += "The totals are the whole job's. The runs, decisions and writes below are those of one turn.\n\n";
        runs.clear();
    }
    text += &format!("- Calls: {}\n- Time: {:.1} s{runs}\n", summary.counts, summary.elapsed_s);
    if summary.model.calls > 0 {
        text += &format!("- Model: {}\n", summary.model);
    }
    text += &format!("- Cost: ${}\n- Chain head: `{}`\n\n## Runs\n\n", summary.cost_usd, summary.head);
    for run in &summary.runs {
        let why = run
            .failure
            .as_ref()
            .map(|failure| &failure.message)
            .or(run.summary.as_ref())
            .map(|why| format!(": {}", code(why, 2000)));
        let trace = run.trace_id.as_ref().map(|id| format!(", trace {}", code(id, 200)));
        text += &format!(
            "- `{}`, started {}{}, {}{}\n",
            run.run_id,
            run.started_at.brief(),
            trace.unwrap_or_default(),
            run.status,
            why.unwrap_or_default()
        );
    }
    text += if summary.decisions.is_empty() { "\n## Decisions\n\nNone was needed.\n" } else { "\n## Decisions\n\n" };
    for Decided { decision, call, outcome, attempts } in &summary.decisions {
        let came = match (outcome, decision.evidence.older_call) {
            (Some(status), _) => format!("The call is now {status}, after {}", counted(*attempts, "attempt")),
            (None, Some(older)) if decision.action == Action::Gone => {
                format!("Call {} no longer holds up new writes", older.short())
            }
            (None, _) => "It was merged with an earlier call".to_owned(),
        };
        text += &format!(
            "- {} (call {}): **{}**, {}. By {} at {}. {came}.\n",
            code(call.as_ref().unwrap_or(&decision.tool), 200),
            decision.idempotency_key.short(),
            decision.action,
            code(&decision.reason, 2000),
            code(&decision.decided_by, 200),
            decision.decided_at.brief(),
        );
    }
    if !summary.unproven.is_empty() {
        text += "\n## Failed, but may have acted\n\n";
        text.extend(summary.unproven.iter().map(super::packet::receipt));
    }
    text + "\n## Writes\n\nReplays of the receipts of the writes that succeeded, with when each ran.\n\n"
}
