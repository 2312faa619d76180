//! `call.begin`: the request and its answer.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::matching::Ask;
use super::outputs::check_paths;
use super::payloads::Loss;
use super::{Book, Scope, Target, check_label, check_name, check_value};
use crate::model::*;
use crate::{Error, Json, Result};

/// Asks whether a tool may run. On `execute`, the intent is on disk.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallBegin {
    pub run_id: String,
    pub tool: String,
    pub args: Json,
    /// Where a rule names one too, the stricter counts.
    pub effect: Option<Effect>,
    /// The caller's own name for the call, which then is its identity.
    pub key: Option<String>,
    /// The harness's id for the call: a label, never identity.
    pub call_id: Option<String>,
    /// Who asks for this call, if not the run's usual caller: `continue` for a model inside a script.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub style: Option<Style>,
    /// Paths of files that the call will write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// The call is a command: `args` holds its `argv`, and its result is what it printed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: bool,
    /// The process that will record the outcome even if the run's owner dies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// For a caller with calls in parallel: how long its client waits for a `diverged` hold to lapse.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait_ms: u32,
}

word_enum! {
    #[derive(Default)]
    Verdict {
        /// Run the tool, then send `call.finish`.
        Execute,
        /// Do not run it: here is its recorded outcome.
        Replay,
        /// Do not run it: something must be decided first.
        #[default]
        Hold,
    }
}

word_enum! {
    HoldReason { InDoubt, Running, Approval, Diverged }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Begun {
    pub verdict: Verdict,
    /// With a hold: the key of the call that must be decided.
    pub idempotency_key: Key,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<CallStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(default, deserialize_with = "null_too", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    #[serde(default, deserialize_with = "null_too", skip_serializing_if = "Option::is_none")]
    pub error: Option<Json>,
    /// With a replay: says that it is one, and when the call ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<HoldReason>,
    /// With a hold: the cause, and the exact way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// With a replayed command: how much of its stdin it read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
}

/// Recorded output files. The client reports those that the call changes, so that they are not drift.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Watch {
    pub workspace: Option<String>,
    pub files: BTreeMap<String, Digest>,
}

fn null_too<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}

impl Begun {
    pub(super) fn hold(call: &Call, reason: HoldReason, message: String) -> Self {
        Self {
            idempotency_key: call.key,
            status: Some(call.status),
            reason: Some(reason),
            message: Some(message),
            ..Self::default()
        }
    }

    /// A hold that ends by itself once the run has asked for the older calls.
    pub fn may_lapse(&self) -> bool {
        self.reason == Some(HoldReason::Diverged) && self.status == Some(CallStatus::AwaitingApproval)
    }
}

impl CallBegin {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Begun> {
        check_name("tool", &self.tool)?;
        check_value("args", &self.args)?;
        check_label("key", self.key.as_ref())?;
        self.call_id.iter().filter(|id| !id.is_empty()).try_for_each(|id| check_name("call_id", id))?;
        check_paths(&self.outputs)?;
        if self.key.as_ref().is_some_and(String::is_empty) {
            return Err(Error::invalid("`key` is empty, which would make all such calls one")
                .hint("leave it out, or name the call"));
        }
        scope.change(Target::Run(&self.run_id), |book| {
            if let Some(first) = book.first_answer(self)? {
                return self.repeat(book, first);
            }
            book.require_live(&self.run_id)?;
            let ask = Ask::new(book, self)?;
            let answer = match book.find_match(&ask)? {
                Some(call) => book.answer_match(&ask, call)?,
                None => book.answer_new(&ask)?,
            };
            if book.context.request_id.is_some() && !(self.wait_ms > 0 && answer.may_lapse()) {
                // Without the receipt, which must exist in one place only, where it can be erased.
                book.keep_answer(self, &Begun { result: None, error: None, ..answer.clone() })?;
            }
            Ok(answer)
        })
    }

    /// The answer to a request that is sent again. `execute` stands only while its attempt does.
    fn repeat(&self, book: &mut Book, first: Begun) -> Result<Begun> {
        if first.verdict == Verdict::Hold {
            return Ok(first);
        }
        let mut call = book.call_by_key(&first.idempotency_key)?;
        if first.verdict == Verdict::Execute {
            book.require_live(&self.run_id)?;
            if call.is_running_in(book.run.no) && Some(call.attempt) == first.attempt {
                return Ok(first);
            }
        }
        match call.status.is_finished().then(|| book.receipt(&call)).transpose()? {
            Some(Ok(outcome)) => Ok(book.replayed(&call, outcome, self.style.unwrap_or(book.run.facts.style))),
            Some(Err(Loss::TooLarge)) => Err(book.too_large(&call)),
            _ => book.held(&mut call),
        }
    }
}
