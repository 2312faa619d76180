//! `call.resolve` and `call.release`: decisions that callers make.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::matching::STDIN;
use super::reconcile::Settlement;
use super::{Book, Scope, Target, check_size, check_text};
use crate::decide::finish::late_ruling;
use crate::decide::resolve;
use crate::json::canonical;
use crate::json::tokens::{as_text, member};
use crate::limits::VALUE_BYTES;
use crate::model::*;
use crate::{Code, Error, Json, Result};

/// Records a person's or a model's decision about a call.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallResolve {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    pub action: Action,
    /// What was checked, or why.
    pub reason: String,
    /// With `adopt`: what the call gave back. For a command, its stdout as a string.
    pub result: Option<Json>,
    /// The last event that `call.get` showed. The decision is refused if the call has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_event: Option<Seq>,
}

impl CallResolve {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Decision> {
        check_text("reason", Some(&self.reason))?;
        self.result.iter().try_for_each(|result| check_size("result", result.text(), VALUE_BYTES))?;
        if self.reason.trim().is_empty() {
            return Err(Error::invalid("a decision needs a `reason`")
                .hint("say what you checked, for whoever reads the record"));
        }
        let (job, key) = match scope.find_call(&self.idempotency_key) {
            Err(missing) if missing.code == Code::NotFound => return self.answer_for_removed(scope)?.ok_or(missing),
            found => found?,
        };
        scope.change_once(Target::Id(job), self, |book| {
            let mut call = book.call_by_key(&key)?;
            resolve::check(&call, book.live_run(), self.action)?;
            if self.last_event.is_some_and(|seen| seen != call.last_event) {
                let message = format!("call {} has changed since you looked at it", key.short());
                return Err(Error::new(Code::WrongStatus, message).hint("look at it again, then decide"));
            }
            if call.seq <= book.lineage().calls_before {
                return Err(Error::new(
                    Code::WrongStatus,
                    format!("call {} belongs to a lineage that a clean start has closed", key.short()),
                ));
            }
            if book.context.authority.restricted && resolve::amounts_to_approval(&call, self.action) {
                let message = format!("call {} was never approved, so only an operator may release it", key.short());
                return Err(Error::new(Code::Forbidden, message).hint("ask an operator to do it"));
            }
            // A command's input is not on record until it runs, so a denial of that must not stop its line for good.
            let is_about_input =
                call.facts.diverged.iter().any(|diverged| diverged.fields.iter().any(|field| field == STDIN));
            if self.action == Action::Deny && !is_about_input {
                book.job.state.lineage.denied_calls.push(call.seq);
            }
            let settlement = self.settlement(&call)?;
            let diverged = call.facts.diverged.clone();
            if self.action == Action::Approve {
                let args = book.value(call.args_event)?.map_err(|_| {
                    Error::new(Code::WrongStatus, "its arguments are erased, so there is nothing to approve")
                })?;
                call.facts.approved = Some(canonical::digest(&args));
            }
            call.facts.late_success = None;
            let decision = book.decide(&mut call, Ruling::new(self.action, "resolve", &self.reason), settlement)?;
            if let (Action::Same, Some(divergence)) = (self.action, diverged) {
                loosen(book, divergence)?;
                book.remove(&call)?;
            }
            Ok(decision)
        })
    }

    /// `same` removes its call's row, so a resend finds its job only through the first answer.
    fn answer_for_removed(&self, scope: &mut Scope) -> Result<Option<Decision>> {
        let Some(id) = scope.context.request_id.as_ref().filter(|_| self.action == Action::Same) else {
            return Ok(None);
        };
        match scope.store.job_of_answer(&format!("{id} {}", <Self as super::Op>::METHOD))? {
            Some(job) => scope.change(Target::Id(job), |book| book.first_answer(self)),
            None => Ok(None),
        }
    }

    fn settlement(&self, call: &Call) -> Result<Settlement> {
        let Some(result) = &self.result else {
            if self.action == Action::Adopt && call.facts.exec {
                return Err(needs_stdout());
            }
            return Ok(Settlement::Plain);
        };
        if self.action != Action::Adopt {
            return Err(Error::invalid(format!("only `adopt` takes a result, not `{}`", self.action)));
        }
        if !call.facts.exec {
            return Ok(Settlement::Result(result.clone()));
        }
        let stdout =
            as_text(result.text()).or_else(|| as_text(member(result.text(), "stdout")?)).ok_or_else(needs_stdout)?;
        Ok(Settlement::Result(Json::plain(&CommandResult::printed(&stdout))))
    }
}

fn needs_stdout() -> Error {
    Error::invalid("adopting a command needs its output, which is never invented")
        .hint("add --stdout TEXT (over the API: `result` as a string); use --stdout '' if the job does not read it")
}

/// Lets the older call match whatever the differing fields hold.
fn loosen(book: &mut Book, divergence: Divergence) -> Result<()> {
    let mut older = book.call(divergence.from)?;
    let detail = json!({ "loose_fields": divergence.fields });
    older.facts.loose_fields.extend(divergence.fields);
    let loose_calls = &mut book.job.state.lineage.loose_calls;
    if let Err(place) = loose_calls.binary_search(&older.seq) {
        loose_calls.insert(place, older.seq);
    }
    book.record(&mut older, Event::new(EventType::CallLoosen).with(&detail), None)
}

/// Gives a running attempt back, because its tool paused before it acted. The call is then owed,
/// and executes when it is next asked for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRelease {
    pub run_id: String,
    pub idempotency_key: Key,
    pub reason: String,
}

impl CallRelease {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Decision> {
        check_text("reason", Some(&self.reason))?;
        scope.change_once(Target::Run(&self.run_id), self, |book| {
            let mut call = book.call_by_key(&self.idempotency_key)?;
            if !call.is_running_for(&self.run_id) {
                return Err(resolve::not_running(&self.run_id, &call.key));
            }
            match call.facts.late_success {
                Some(late) => book.decide(&mut call, late_ruling(Action::Adopt), Settlement::Event(late)),
                None => book.decide(&mut call, Ruling::new(Action::Rerun, "release", &self.reason), Settlement::Plain),
            }
        })
    }
}
