//! Who reads a message, and so which ways out it may name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::code;
use crate::model::{CallStatus, CallView, Key, is_default, word_enum};
use crate::policy::shell::quote;
use crate::protocol::{LedgerTool, Role};

word_enum! {
    /// What the reader of a message can do.
    #[derive(Default)]
    Reader {
        #[default]
        Person,
        /// The commands that it is given say that a model decides.
        ModelWithShell,
        /// A model with no way to reach the ledger. A hold pauses its program, so that message is for a person.
        Model,
        /// A model with the ledger's tools, and no shell.
        ModelWithTools,
    }
}

/// How the reader of a message can reach the ledger.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Audience {
    /// The start of a command line, such as `ledger --db jobs.db`.
    pub command: String,
    #[serde(skip_serializing_if = "is_default")]
    pub reader: Reader,
}

impl Default for Audience {
    fn default() -> Self {
        Self { command: "ledger".to_owned(), reader: Reader::Person }
    }
}

fn needs_a_person(action: &str) -> bool {
    action.parse().is_ok_and(|action| !Role::Agent.may_decide(action))
}

impl Audience {
    /// The reader of a hold that needs a decision.
    pub fn of_hold(&self) -> Self {
        Self { reader: if self.reader == Reader::Model { Reader::Person } else { self.reader }, ..self.clone() }
    }

    pub fn has_shell(&self) -> bool {
        matches!(self.reader, Reader::Person | Reader::ModelWithShell)
    }

    /// A command about one job.
    pub fn about(&self, subcommand: &str, job: &str) -> String {
        format!("{} {subcommand} {}", self.command, quote(job))
    }

    pub fn resolve(&self, key: &Key, action: &str) -> String {
        format!("{} resolve {} {action}{} --reason 'why'", self.command, key.short(), self.decider_option(action))
    }

    /// What only a person may decide is spelt out for a person.
    fn decider_option(&self, action: &str) -> &'static str {
        if self.reader == Reader::ModelWithShell && !needs_a_person(action) { " --by model" } else { "" }
    }

    fn either(&self, command: String, tool: LedgerTool, args: &str) -> Option<String> {
        match self.reader {
            Reader::Person | Reader::ModelWithShell => Some(command),
            Reader::Model => None,
            Reader::ModelWithTools => Some(format!("{tool} {args}")),
        }
    }

    /// How to see one call whole.
    pub fn show_call(&self, key: &str) -> Option<String> {
        let args = format!(r#"{{"idempotency_key": "{key}"}}"#);
        self.either(format!("{} query {key}", self.command), LedgerTool::Lookup, &args)
    }

    /// How to list a job's calls.
    pub fn list_calls(&self, job: &str, status: Option<CallStatus>) -> Option<String> {
        let (option, args) = match status {
            Some(status) => (format!(" --status {status}"), format!(r#"{{"status": "{status}"}}"#)),
            None => (String::new(), "{}".to_owned()),
        };
        self.either(self.about("query --job", job) + &option, LedgerTool::Lookup, &args)
    }

    pub fn show_packet(&self, job: &str) -> Option<String> {
        self.either(self.about("packet", job), LedgerTool::Packet, "{}")
    }

    /// The exact words that make that decision about the call, if the reader can make it.
    fn decide(&self, call: &CallView, action: &str, reason: &str, with_result: bool) -> Option<String> {
        let key = call.idempotency_key.short();
        let (option, member) = match (action, call.exec) {
            ("adopt", true) => (" --stdout ''", r#", "result": """#),
            _ if with_result => (r#" --result '"what was done"'"#, r#", "result": "what was done""#),
            _ => ("", ""),
        };
        let command = format!(
            "{} resolve {key} {action}{}{option} --reason '{reason}'",
            self.command,
            self.decider_option(action)
        );
        let args = format!(r#"{{"idempotency_key": "{key}", "action": "{action}", "reason": "{reason}"{member}}}"#);
        let may = self.has_shell() || !needs_a_person(action);
        self.either(command, LedgerTool::Resolve, &args).filter(|_| may)
    }

    /// The decisions that fit an unfinished call and that the reader can make, each with the case in which it is right.
    pub fn choices(&self, call: &CallView) -> Vec<(&'static str, String)> {
        let choices: &[_] = match call.status {
            CallStatus::InDoubt if super::describe::lacks_only_receipt(call) => &[
                ("Give its result", "adopt", "where the result is from"),
                ("To repeat it", "rerun", "why"),
                ("It is not needed", "skip", "why"),
            ],
            CallStatus::InDoubt | CallStatus::Failed if call.status == CallStatus::InDoubt || call.unproven => &[
                ("It happened", "adopt", "what shows it"),
                ("It did not", "rerun", "what shows it"),
                ("It is not needed", "skip", "why"),
            ],
            CallStatus::AwaitingApproval if call.may_be_gone => &[
                ("It is that call", "same", "why"),
                ("It is a new call", "approve", "why"),
                ("That one is gone", "gone", "why it is no longer asked for"),
            ],
            CallStatus::AwaitingApproval if call.diverged_from.is_some() => {
                &[("It is that call", "same", "why"), ("It is a new call", "approve", "why")]
            }
            CallStatus::AwaitingApproval => &[("To allow it", "approve", "why"), ("To refuse it", "deny", "why")],
            CallStatus::Pending => &[("If it is no longer needed", "skip", "why")],
            _ => &[],
        };
        let needs_result = |action| action == "adopt" && super::describe::lacks_only_receipt(call);
        let spelt = |&(case, action, reason)| Some((case, self.decide(call, action, reason, needs_result(action))?));
        choices.iter().filter_map(spelt).collect()
    }

    /// The way out for a call in doubt of which only a part was done. Running it again would repeat that part.
    pub fn if_partly_done(&self, call: &CallView) -> Option<String> {
        let words = self.decide(call, "adopt", "what is still missing", true)?;
        Some(format!("{}, then do only the rest, in a new call", code(&words, 2000)))
    }
}
