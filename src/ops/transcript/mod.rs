//! `transcript.repair`.

mod conversation;
mod pairing;

use std::collections::HashSet;

pub use conversation::TranscriptFormat;
use conversation::{Answer, Asked, Conversation};
use pairing::{Pairing, Recorded, pair};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::views::Showing;
use super::{Book, Scope, Target, check_name};
use crate::json::tokens::{as_text, depth};
use crate::limits::{ARGUMENT_DEPTH, PAGE_ROWS};
use crate::model::{Call, CallStatus, CallView};
use crate::report::voice::Voice;
use crate::store::CallFilter;
use crate::{Json, Result};

const NEVER_STARTED: &str = "never started: the harness stopped before this call ran.";
const IN_DOUBT: &str = "in doubt, check before repeating:";

/// Gives each tool call that a crash left without a result exactly one, from the job's record.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TranscriptRepair {
    pub job: String,
    pub format: TranscriptFormat,
    pub messages: Vec<Json>,
    /// Shows secrets in the receipts.
    #[serde(default)]
    pub reveal: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Repaired {
    pub messages: Vec<Json>,
}

impl TranscriptRepair {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Repaired> {
        check_name("job", &self.job)?;
        let mut conversation = Conversation::read(self.format, &self.messages)?;
        // No call with such arguments can have begun, and they have no canonical form.
        for call in conversation.calls.iter_mut().filter(|call| depth(&call.args) > ARGUMENT_DEPTH) {
            call.args = Json::string(&call.args).text().to_owned();
        }
        let mut book = scope.view_of(Target::Job(&self.job))?;
        let (calls, recorded) = book.candidates(&conversation.calls)?;
        let pairings = pair(&conversation.calls, &recorded);
        let mut answers = Vec::new();
        for (_, pairing) in conversation.calls.iter().zip(pairings).filter(|(call, _)| call.is_open()) {
            answers.push(match pairing {
                Pairing::Is(index) => {
                    let view = book.call_view(&calls[index], Showing { reveal: self.reveal, max_chars: None })?;
                    answer(&view, book.voice())
                }
                Pairing::Resembles(index) => never_started(&format!(
                    "An identical call ({}) is on record, with the status {}.",
                    calls[index].key.short(),
                    book.call_status(&calls[index])
                )),
                Pairing::Unknown => never_started("Make it again if it is still needed."),
            });
        }
        Ok(Repaired { messages: conversation.repaired(answers) })
    }
}

impl Book<'_> {
    /// The lineage's calls that an open call could be. No index has ids, so it is one pass for all.
    fn candidates(&mut self, asked: &[Asked]) -> Result<(Vec<Call>, Vec<Recorded>)> {
        let open = || asked.iter().filter(|call| call.is_open());
        let ids: HashSet<&str> = open().map(|call| call.id.as_str()).collect();
        let tools: HashSet<&str> = open().map(|call| call.tool.as_str()).collect();
        let (mut calls, mut recorded, mut after) = (Vec::new(), Vec::new(), 0);
        while !ids.is_empty() {
            let page = self.calls(CallFilter { after, ..CallFilter::default() }, PAGE_ROWS)?;
            let Some(last) = page.last() else { break };
            after = last.seq;
            for call in page {
                let unlabelled = call.call_id.is_none() || call.attempt > 1;
                if call.call_id.as_deref().is_some_and(|id| ids.contains(id))
                    || unlabelled && tools.contains(&*call.tool)
                {
                    recorded.push(Recorded {
                        call_id: call.call_id.clone(),
                        tool: call.tool.clone(),
                        args: self.value(call.args_event)?.ok(),
                        attempts: call.attempt,
                        cut_off: !call.status.is_finished() && call.attempt > 0,
                    });
                    calls.push(call);
                }
            }
        }
        Ok((calls, recorded))
    }
}

fn never_started(more: &str) -> Answer {
    Answer { text: format!("{NEVER_STARTED} {more}"), is_error: true }
}

fn answer(call: &CallView, voice: &Voice) -> Answer {
    let when = call.finished_at.unwrap_or(call.started_at).brief();
    let shown = |value: &Option<Json>| {
        let text = value.as_ref().map_or("null", Json::text);
        as_text(text).unwrap_or(text.into()).into_owned()
    };
    let text = match call.status {
        CallStatus::Succeeded => {
            // A success has an error only where its result could not be stored, and that says why.
            let outcome = if call.error.is_some() && call.result.is_none() { &call.error } else { &call.result };
            format!("replay: this call succeeded at {when} and was not run again. Its result:\n{}", shown(outcome))
        }
        CallStatus::Failed => {
            format!("replay: this call failed at {when} and was not run again. Its error:\n{}", shown(&call.error))
        }
        CallStatus::Skipped => format!("replay: this call was skipped by a decision at {when} and was not run again."),
        CallStatus::InDoubt => format!("{IN_DOUBT} {}", voice.in_doubt(call)),
        CallStatus::Running => format!("{IN_DOUBT} {}", voice.running(call)),
        CallStatus::Pending if call.attempt > 0 => {
            let why = call.decision.as_ref().map_or("", |decision| &decision.reason);
            format!("{IN_DOUBT} this call has no outcome. A decision has cleared it to run when you ask again ({why}).")
        }
        CallStatus::Pending => return never_started("It is approved, and runs when you ask again."),
        CallStatus::AwaitingApproval => return never_started(&voice.approval(call)),
    };
    Answer { text, is_error: call.status != CallStatus::Succeeded }
}
