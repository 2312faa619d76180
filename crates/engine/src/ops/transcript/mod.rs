//! `transcript.repair`.

mod conversation;
mod pairing;

use std::collections::HashSet;

use conversation::{Asked, Conversation, ToolResult};
use pairing::{Pairing, Recorded, pair};

use super::views::Showing;
use super::{OpenJob, Target, Transaction, check_name};
use crate::store::CallFilter;
use ledger_core::json::tokens::{as_text, depth};
use ledger_core::limits::{ARGUMENT_DEPTH, PAGE_ROWS};
use ledger_core::model::{Call, CallNo, CallStatus, CallView};
use ledger_core::protocol::*;
use ledger_core::render::messages::{Audience, replay_notice, replayed_failure};
use ledger_core::{Json, Result};

const NEVER_STARTED: &str = "never started: the harness stopped before this call ran.";
const IN_DOUBT: &str = "in doubt, check before repeating:";

pub(super) fn transcript_repair(op: &TranscriptRepair, tx: &mut Transaction) -> Result<Repaired> {
    check_name("job", &op.job)?;
    let mut conversation = Conversation::read(op.format, &op.messages)?;
    // No call with such arguments can have begun, and they have no canonical form.
    for call in conversation.calls.iter_mut().filter(|call| depth(&call.args) > ARGUMENT_DEPTH) {
        call.args = Json::string(&call.args).text().to_owned();
    }
    let mut open = tx.view_of(Target::Job(&op.job))?;
    let (calls, recorded) = open.candidates(&conversation.calls)?;
    let pairings = pair(&conversation.calls, &recorded);
    let mut answers = Vec::new();
    for (_, pairing) in conversation.calls.iter().zip(pairings).filter(|(call, _)| call.is_open()) {
        answers.push(match pairing {
            Pairing::Is(index) => {
                let view =
                    open.call_view(&calls[index], Showing { reveal: op.reveal, max_chars: None, abridged: false })?;
                answer(&view, open.audience())
            }
            Pairing::Resembles(index) => never_started(&format!(
                "An identical call ({}) is on record, with the status {}.",
                calls[index].key.short(),
                open.call_status(&calls[index])
            )),
            Pairing::Unknown => never_started("Make it again if it is still needed."),
        });
    }
    Ok(Repaired { messages: conversation.repaired(answers) })
}

impl OpenJob<'_> {
    /// The lineage's calls that an open call could be. No index has ids, so it is one pass for all.
    fn candidates(&mut self, asked: &[Asked]) -> Result<(Vec<Call>, Vec<Recorded>)> {
        let ongoing = || asked.iter().filter(|call| call.is_open());
        let ids: HashSet<&str> = ongoing().map(|call| call.id.as_str()).collect();
        let tools: HashSet<&str> = ongoing().map(|call| call.tool.as_str()).collect();
        let (mut calls, mut recorded, mut after) = (Vec::new(), Vec::new(), CallNo::NONE);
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
                        cut_off: !call.status().is_finished() && call.attempt > 0,
                    });
                    calls.push(call);
                }
            }
        }
        Ok((calls, recorded))
    }
}

fn never_started(more: &str) -> ToolResult {
    ToolResult { text: format!("{NEVER_STARTED} {more}"), is_error: true }
}

fn answer(call: &CallView, audience: &Audience) -> ToolResult {
    let when = call.finished_at.unwrap_or(call.started_at);
    let shown = |value: &Option<Json>| {
        let text = value.as_ref().map_or("null", Json::text);
        as_text(text).unwrap_or(text.into()).into_owned()
    };
    let text = match call.status {
        CallStatus::Succeeded => {
            // A success has an error only where its result could not be stored, and that says why.
            let outcome = if call.error.is_some() && call.result.is_none() { &call.error } else { &call.result };
            format!("{}. Its result:\n{}", replay_notice(call.status, when), shown(outcome))
        }
        CallStatus::Failed => {
            format!("{}. Its error:\n{}", replayed_failure(when, call.unproven), shown(&call.error))
        }
        CallStatus::Skipped => format!("{}.", replay_notice(call.status, when)),
        CallStatus::InDoubt => format!("{IN_DOUBT} {}", audience.in_doubt(call)),
        CallStatus::Running => format!("{IN_DOUBT} {}", audience.running(call)),
        CallStatus::Pending if call.attempt > 0 => {
            let why = call.decision.as_ref().map_or("", |decision| &decision.reason);
            format!("{IN_DOUBT} this call has no outcome. A decision has cleared it to run when you ask again ({why}).")
        }
        CallStatus::Pending => return never_started("It is approved, and runs when you ask again."),
        CallStatus::AwaitingApproval => return never_started(&audience.approval(call)),
    };
    ToolResult { text, is_error: call.status != CallStatus::Succeeded }
}
