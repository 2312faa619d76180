//! What a harness has shown of a call's end. These are facts: the core judges them.

use ledger_core::Json;
use ledger_core::json::tokens::elements;
use ledger_core::model::{Ending, Observed};
use ledger_core::protocol::CallFinish;
use ledger_core::rules::judge;
use serde_json::json;

use super::event::Input;

#[derive(Debug)]
pub enum Outcome {
    Succeeded(Json),
    /// Any other end, with what to record of it.
    Error(Observed, Json),
    /// It runs on, as that process if the harness says so.
    Background(Option<u32>),
}

impl Outcome {
    /// `output` stands for stderr, which every harness mixes with stdout. `report` is what goes on record.
    pub fn of_exit(code: i64, output: &str, report: Json) -> Self {
        if code == 0 {
            return Self::Succeeded(report);
        }
        Self::Error(Observed { exit_code: Some(code), text: output.to_owned(), ..Observed::default() }, report)
    }

    /// The command has ended with that output. Its record says that nothing more is known.
    pub fn of_unknown_exit(output: &str) -> Self {
        let observed = Observed { exit_unknown: true, text: output.to_owned(), ..Observed::default() };
        Self::Error(observed, json!({ "exit_code": "unknown", "output": output }).into())
    }

    pub fn of_error(text: &str, report: Json) -> Self {
        Self::Error(Observed { text: text.to_owned(), ..Observed::default() }, report)
    }

    pub fn of_signal(signal: i32) -> Self {
        Self::explained(Observed { signal: Some(signal), ..Observed::default() }, &format!("signal {signal} ended it"))
    }

    pub fn cancelled(why: &str) -> Self {
        Self::explained(Observed { cancelled: true, ..Observed::default() }, why)
    }

    pub fn never_started(why: &str) -> Self {
        Self::explained(Observed { never_started: true, ..Observed::default() }, &format!("never started: {why}"))
    }

    pub fn unanswered(why: &str) -> Self {
        Self::explained(Observed { unanswered: true, ..Observed::default() }, why)
    }

    /// An error of which the harness gives no text.
    pub fn failed(why: &str) -> Self {
        Self::explained(Observed::default(), why)
    }

    fn explained(observed: Observed, message: &str) -> Self {
        Self::Error(observed, json!({ "message": message }).into())
    }

    pub fn was_stopped(&self) -> bool {
        matches!(self, Self::Error(observed, _) if judge::was_stopped(observed))
    }

    /// Nothing for a call that runs on. `local` says that its tool reaches nothing beyond this machine.
    pub fn to_finish(&self, local: bool) -> Option<CallFinish> {
        Some(match self {
            Self::Succeeded(result) => {
                CallFinish { status: Some(Ending::Succeeded), result: Some(result.clone()), ..CallFinish::default() }
            }
            Self::Error(observed, report) => CallFinish {
                observed: Some(Observed { local, ..observed.clone() }),
                result: observed.exit_unknown.then(|| report.clone()),
                error: (!observed.exit_unknown).then(|| report.clone()),
                ..CallFinish::default()
            },
            Self::Background(_) => return None,
        })
    }

    /// What the ledger is told, in a form that tests can compare.
    #[cfg(test)]
    pub fn facts(&self) -> serde_json::Value {
        match self {
            Self::Succeeded(_) => json!("succeeded"),
            Self::Error(observed, _) => json!(observed),
            Self::Background(pid) => json!({ "background": pid }),
        }
    }
}

/// The text blocks of an MCP tool's result.
pub fn mcp_text(result: &Input) -> String {
    let blocks = result.raw("content").and_then(elements).into_iter().flatten().filter_map(Input::of);
    blocks.map(|block| block.text("text")).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}
