//! `call.resolve` and `call.release`: decisions that callers make.

use serde_json::json;

use super::matching::STDIN;
use super::reconcile::Settlement;
use super::{OpenJob, Target, Transaction, check_name_if_given, check_size, check_text};
use ledger_core::json::canonical;
use ledger_core::json::tokens::{as_text, member};
use ledger_core::limits::VALUE_BYTES;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::finish::late_ruling;
use ledger_core::rules::resolve;
use ledger_core::rules::transition::Change;
use ledger_core::{Code, Error, Json, Result};

pub(super) fn call_resolve(op: &CallResolve, tx: &mut Transaction) -> Result<Decision> {
    check_text("reason", Some(&op.reason))?;
    check_name_if_given("adapter", op.adapter.as_ref())?;
    resolve::check_decider(op.by, op.action)?;
    if let Some(result) = &op.result {
        check_size("result", result.text(), VALUE_BYTES)?;
    }
    if op.reason.trim().is_empty() {
        return Err(
            Error::invalid("a decision needs a `reason`").hint("say what you checked, for whoever reads the record")
        );
    }
    match decide(op, tx) {
        Err(missing) if missing.code == Code::NotFound => match answer_for_removed(op, tx)? {
            Some(answer) => Ok(answer),
            None => Err(tx
                .removal_of(&op.idempotency_key)?
                .map_or(missing, |removal| resolve::removed(Code::WrongStatus, &removal))),
        },
        result => result,
    }
}

fn decide(op: &CallResolve, tx: &mut Transaction) -> Result<Decision> {
    let (job, key) = tx.find_call(&op.idempotency_key)?;
    tx.change_once(Target::Id(job), op, |open| {
        let mut call = open.call_by_key(&key)?;
        let applies = resolve::check(&call, open.live_run(), op.action);
        if let Err(refusal) = applies.and(resolve::check_unchanged(&call, op.last_event)) {
            let first = open.settling_decision(&call, op.last_event)?;
            return Err(first.iter().fold(refusal, resolve::overtaken));
        }
        resolve::check_not_expired(&call, op.action, open.now)?;
        resolve::check_not_alive(&call, op.action, open.live_process(&call))?;

        if call.seq <= open.lineage().calls_before {
            return Err(Error::new(
                Code::WrongStatus,
                format!("call {} belongs to a lineage that a clean start has closed", key.short()),
            ));
        }
        if open.context.authority.restricted || op.by == Decider::Model {
            // Without tokens there is no operator but whoever runs the model.
            let authority = &open.context.authority;
            let needed_approval = authority.restricted && authority.actor.is_some() && open.needed_approval(&call)?;
            resolve::check_without_operator(&call, op.action, needed_approval)?;
        }
        // A command's input is not on record until it runs, so a denial of that must not stop its line for good.
        let is_about_input =
            call.state.diverged().is_some_and(|diverged| diverged.fields.iter().any(|field| field == STDIN));
        if op.action == Action::Deny && !is_about_input {
            open.note_denial(&call)?;
        }
        if op.action != Action::Invalidate {
            open.freed_runs.insert(call.run);
        }
        let mut settlement = settlement(op, &call)?;
        if op.action == Action::Adopt {
            let result = if let Settlement::Result(result) = &settlement { result.text() } else { "null" };
            resolve::check_adoptable(&call, result, &open.required_fields(&call)?)?;
        }
        let diverged = call.state.diverged().cloned();
        if op.action == Action::Approve {
            let args = open.value(call.args_event)?.map_err(|_| {
                Error::new(Code::WrongStatus, "its arguments are erased, so there is nothing to approve")
            })?;
            let approved = Some(canonical::digest(&args));
            settlement = Settlement::By(Change::Decide { action: op.action, outcome: EventNo::NONE, approved });
        }
        let about = diverged.filter(|_| op.action.removes_call());
        let about = about.map(|divergence| Ok::<_, Error>((open.call(divergence.from)?, divergence))).transpose()?;
        let ruling = Ruling {
            adapter: op.adapter.clone(),
            grounds: Grounds { older_call: about.as_ref().map(|(older, _)| older.key), ..Grounds::default() },
            ..Ruling::new(op.action, DecisionRule::Resolve, &op.reason).by(op.by)
        };
        let decision = open.decide(&mut call, ruling, settlement)?;
        if let Some((older, divergence)) = about {
            match op.action {
                Action::Gone => note_gone(open, older, op)?,
                _ => loosen(open, older, divergence)?,
            }
            open.remove(&call)?;
        }
        Ok(decision)
    })
}

impl OpenJob<'_> {
    pub(super) fn needed_approval(&mut self, call: &Call) -> Result<bool> {
        let mut needed = false;
        self.walk_history(call, |event| {
            needed = resolve::shows_need_of_approval(&event);
            Ok(!needed)
        })?;
        Ok(needed)
    }

    /// What a result must have for a resume to replay it.
    pub(super) fn required_fields(&mut self, call: &Call) -> Result<Vec<String>> {
        let mut fields = [self.terms_of(call)?.require, call.caller_require.clone()].concat();
        fields.sort_unstable();
        fields.dedup();
        Ok(fields)
    }
}

/// `same` and `gone` remove their call's row, so a resend finds its job only through the first answer.
fn answer_for_removed(op: &CallResolve, tx: &mut Transaction) -> Result<Option<Decision>> {
    let Some(id) = tx.context.request_id.as_ref().filter(|_| op.action.removes_call()) else {
        return Ok(None);
    };
    match tx.store.job_of_answer(&format!("{id} {}", CallResolve::METHOD))? {
        Some(job) => tx.change(Target::Id(job), |open| open.first_answer(op)),
        None => Ok(None),
    }
}

fn settlement(op: &CallResolve, call: &Call) -> Result<Settlement> {
    let Some(result) = &op.result else {
        if op.action == Action::Adopt && call.exec {
            return Err(needs_stdout());
        }
        return Ok(Settlement::Plain);
    };
    if op.action != Action::Adopt {
        return Err(Error::invalid(format!("only `adopt` takes a result, not `{}`", op.action)));
    }
    if !call.exec {
        return Ok(Settlement::Result(result.clone()));
    }
    let stdout =
        as_text(result.text()).or_else(|| as_text(member(result.text(), "stdout")?)).ok_or_else(needs_stdout)?;
    Ok(Settlement::Result(Json::plain(&CommandResult::printed(&stdout))))
}

fn needs_stdout() -> Error {
    Error::invalid("adopting a command needs its output, which is never invented")
        .hint("add --stdout TEXT (over the API: `result` as a string); use --stdout '' if the job does not read it")
}

/// Lets the older call match whatever the differing fields hold.
fn loosen(open: &mut OpenJob, mut older: Call, divergence: Divergence) -> Result<()> {
    let detail = json!({ "loose_fields": divergence.fields });
    older.loose_fields.extend(divergence.fields);
    open.note_loose(&older)?;
    open.record(&mut older, Event::new(EventType::CallLoosen).with(&detail), None)
}

/// Keeps the older call from holding up new writes. Its receipt stays, and so does any doubt about it.
fn note_gone(open: &mut OpenJob, mut older: Call, op: &CallResolve) -> Result<()> {
    older.gone_since = Some(open.run.no);
    open.record(&mut older, Event::new(EventType::CallGone), None)?;
    if older.status() == CallStatus::Pending {
        let ruling = Ruling { adapter: op.adapter.clone(), ..resolve::no_longer_owed(op.by) };
        open.decide(&mut older, ruling, Settlement::By(Change::SetAside))?;
    }
    Ok(())
}

pub(super) fn call_release(op: &CallRelease, tx: &mut Transaction) -> Result<Decision> {
    check_text("reason", Some(&op.reason))?;
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        let mut call = open.call_by_key(&op.idempotency_key)?;
        if !call.is_running_for(&op.run_id) {
            return Err(resolve::not_running(&op.run_id, &call.key));
        }
        let released = |action| Ruling::new(action, DecisionRule::Release, &op.reason);
        match call.state.late_success() {
            Some(late) => open.decide(&mut call, late_ruling(Action::Adopt), Settlement::Event(late)),
            None if op.abandoned => open.decide(&mut call, released(Action::Skip), Settlement::By(Change::SetAside)),
            None => open.decide(&mut call, released(Action::Rerun), Settlement::By(Change::Release)),
        }
    })
}
