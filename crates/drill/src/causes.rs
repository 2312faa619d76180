//! Reads from a trial's record why an effect may have gone wrong, and says how to mend it.

use std::collections::BTreeSet;

use ledger_core::Result;
use ledger_core::model::{Action, Decision, DecisionRule};
use ledger_core::protocol::JobGet;
use ledger_core::render::text::listed;

use crate::calls::{Call, Fate};
use crate::effects::Damage;
use crate::scratch::Scratch;

/// Something that happened in a trial, and would explain an effect too many or too few.
pub struct Cause {
    repeats: bool,
    pub mend: String,
}

impl Cause {
    pub fn explains(&self, damage: &Damage) -> bool {
        match damage {
            Damage::Repeated(_) | Damage::Extra(_) => self.repeats,
            Damage::Lost(_) => !self.repeats,
            Damage::Changed { .. } => true,
        }
    }
}

pub fn find(scratch: &Scratch) -> Result<Vec<Cause>> {
    if let Some(mend) = forgotten_job(scratch) {
        return Ok(vec![Cause { repeats: true, mend }]);
    }
    let mut causes = Vec::new();
    let jobs: BTreeSet<&String> = scratch.runs.iter().map(|(_, run)| &run.job).collect();
    for job in jobs {
        let info = scratch.client.call(JobGet { job: job.clone(), max_decisions: None, reveal: false })?;
        causes.extend(info.decisions.iter().filter_map(|decision| wrong_decision(scratch, decision)));
    }
    let (killed, resumed): (Vec<&Call>, Vec<&Call>) = scratch.calls.iter().partition(|call| call.launch == 0);
    for again in resumed.iter().filter(|call| call.attempt.is_some() && call.original.is_some()) {
        let first = killed.iter().find(|first| first.original == again.original && first.attempt.is_some());
        if let Some(first) = first.filter(|first| first.key != again.key) {
            let mend = match &again.differences(first)[..] {
                [] => format!(
                    "the resume took {} for a new call: its checkpoint's state, or the model's transcript, must show it as done",
                    first.label
                ),
                fields => changing_argument(first, fields),
            };
            // A read or an idempotent call is the less likely culprit, so it comes last.
            let place = if again.terms.effect().is_write() { 0 } else { causes.len() };
            causes.insert(place, Cause { repeats: !matches!(first.fate(), Some(Fate::NotRun)), mend });
        }
    }
    for refused in &scratch.conflicts {
        let first = killed.iter().find(|first| first.original == refused.original);
        let mend = first.map(|first| changing_argument(first, &refused.differences(first)));
        causes.extend(mend.map(|mend| Cause { repeats: false, mend }));
    }
    Ok(causes)
}

fn forgotten_job(scratch: &Scratch) -> Option<String> {
    let (_, first) = scratch.runs.first().filter(|(launch, _)| *launch == 0)?;
    let resumed = || scratch.runs.iter().filter(|(launch, _)| *launch > 0).map(|(_, run)| run);
    let (_, killed) = scratch.runs.iter().rfind(|(launch, _)| *launch == 0)?;
    if resumed().any(|run| run.lineage_id == first.lineage_id || run.lineage_id == killed.lineage_id) {
        return None;
    }
    Some(if resumed().next()?.job == first.job {
        "the job starts in mode `clean`, so it remembers no call; leave the mode out".to_owned()
    } else {
        "the job's name changes between runs, so it is never resumed; name it after the work, as in report-2027-w01"
            .to_owned()
    })
}

fn wrong_decision(scratch: &Scratch, decision: &Decision) -> Option<Cause> {
    let call = scratch.calls.iter().find(|call| call.key == decision.idempotency_key && call.launch == 0)?;
    let (tool, reruns) = (&call.begin.tool, decision.action == Action::Rerun);
    let mend = match (call.fate()?, decision.rule, decision.action) {
        (Fate::Halfway, _, Action::Rerun) => {
            format!("{tool} was killed at a call inside it, and ran again; move its own write into a call of its own")
        }
        (Fate::NotRun, DecisionRule::Probe, Action::Adopt) => {
            format!("the probe of {tool} lied: it said yes, but the tool had not run; make it look for this very call")
        }
        (Fate::NotRun, DecisionRule::OnInterrupt, Action::Skip | Action::Fail) => {
            format!("on_interrupt = \"{}\" gave up {tool}, which had not run; give it a probe instead", decision.action)
        }
        (Fate::NotRun, ..) => return None,
        (_, DecisionRule::Probe, Action::Rerun) => format!(
            "the probe of {tool} lied: it said no, but the tool had run; mend it, or raise settle_s if the effect shows late"
        ),
        (_, DecisionRule::OnInterrupt, Action::Rerun) => {
            format!("on_interrupt = \"rerun\" ran {tool} again; give it a probe instead, or pass on its downstream key")
        }
        (_, DecisionRule::Effect, Action::Rerun) => format!(
            "{tool} is declared `{}`, but is not safe to repeat; make it a write, or pass on its downstream key",
            decision.evidence.effect
        ),
        _ => return None,
    };
    Some(Cause { repeats: reruns, mend })
}

pub fn changing_argument(call: &Call, fields: &[String]) -> String {
    let tool = &call.begin.tool;
    if call.begin.key.is_some() && fields.iter().any(|field| field == "key") {
        return format!("the key of {tool} changes between runs; derive it from the work, such as an order's id");
    }
    let ignore = if call.begin.key.is_some() { "" } else { ", or list it in ignore_fields" };
    format!(
        "an argument of {tool} changes between runs ({}); get it from a recorded call or model reply{ignore}",
        listed(fields)
    )
}

/// The mend where the ledger's record shows nothing amiss.
pub fn outside_the_ledger(damage: &Damage) -> &'static str {
    match damage {
        Damage::Repeated(_) | Damage::Extra(_) => {
            "a write outside the ledger, ahead of this kill point, runs again on a resume; make it a recorded call"
        }
        Damage::Lost(_) => {
            "state outside the ledger, such as a marker that is written before the work, makes the resume skip it; \
             let the calls replay instead"
        }
        Damage::Changed { .. } => {
            "a write outside the ledger ran again, or a value was read outside it and differs on a resume; \
             make that a recorded call"
        }
    }
}
