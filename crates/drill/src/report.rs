//! What the drill found, with each fault told once however many kill points showed it.

use std::collections::BTreeMap;

use ledger_core::model::OnInterrupt;
use ledger_core::render::text::{counted, one_line};

use crate::causes;
use crate::effects;
use crate::trial::{Trial, Unbroken};

const MAX_FAULTS: usize = 20;

pub struct Report<'a> {
    unbroken: &'a Unbroken,
    pub trials: &'a [Trial],
    all_points: usize,
    seed: u64,
}

/// One thing that went wrong in one trial.
pub struct Fault {
    pub kind: &'static str,
    /// With `kind`, equal for the same fault in two trials.
    subject: String,
    pub what: String,
    pub mend: String,
    /// How many causes fit it. The trial with the fewest tells best which one it is.
    suspects: usize,
}

impl Trial {
    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (call, fields) in &self.person.reworded {
            faults.push(Fault {
                kind: "DIVERGED",
                subject: format!("{} {fields:?}", call.begin.tool),
                what: format!("{} came back as a new write, and only a person kept it from repeating", call.label),
                mend: causes::changing_argument(call, fields),
                suspects: usize::from(!call.has_run()),
            });
        }
        if let Some(how) = &self.stuck {
            let mend = self.causes.first().map_or("the same command must carry on after a kill", |cause| &cause.mend);
            faults.push(Fault {
                kind: "STUCK",
                subject: how.lines().next().unwrap_or_default().to_owned(),
                what: format!("the resumed job {how}"),
                mend: mend.to_owned(),
                suspects: 0,
            });
        }
        // What a job that is stuck has yet to do is not lost.
        let is_owed = |damage: &&effects::Damage| self.stuck.is_some() && matches!(damage, effects::Damage::Lost(_));
        for damage in self.damage.iter().filter(|damage| !is_owed(damage)) {
            let suspects: Vec<_> = self.causes.iter().filter(|cause| cause.explains(damage)).collect();
            let (kind, subject) = damage.identity();
            faults.push(Fault {
                kind,
                subject: subject.to_owned(),
                what: damage.lines(),
                mend: suspects.first().map_or(causes::outside_the_ledger(damage), |cause| &cause.mend).to_owned(),
                suspects: suspects.len(),
            });
        }
        faults
    }
}

impl<'a> Report<'a> {
    pub fn new(unbroken: &'a Unbroken, trials: &'a [Trial], all_points: usize, seed: u64) -> Self {
        Self { unbroken, trials, all_points, seed }
    }

    pub fn failed(&self) -> usize {
        self.trials.iter().filter(|trial| !trial.faults().is_empty()).count()
    }

    pub fn skipped(&self) -> usize {
        self.trials.iter().filter(|trial| trial.skipped.is_some()).count()
    }

    /// A job that got past most of its kill points has not been shown to be safe.
    pub fn is_safe(&self) -> bool {
        self.failed() == 0 && self.skipped() * 2 < self.trials.len()
    }

    pub fn text(&self) -> String {
        [self.faults(), self.skips(), self.wakers(), self.verdict()].concat()
    }

    fn faults(&self) -> String {
        let mut groups: Vec<(Fault, &Trial, u64)> = Vec::new();
        for trial in self.trials {
            for fault in trial.faults() {
                match groups.iter_mut().find(|(first, ..)| (first.kind, &first.subject) == (fault.kind, &fault.subject))
                {
                    None => groups.push((fault, trial, 0)),
                    Some(group) if fault.suspects < group.0.suspects => *group = (fault, trial, group.2 + 1),
                    Some((.., others)) => *others += 1,
                }
            }
        }
        let mut text = String::new();
        for (Fault { kind, what, mend, .. }, trial, others) in groups.iter().take(MAX_FAULTS) {
            let more = if *others > 0 { format!(" (and {others} more)") } else { String::new() };
            text += &format!("{kind:<9} {what}\n  killed  {}{more}\n  mend    {mend}\n\n", trial.place);
        }
        if groups.len() > MAX_FAULTS {
            text += &format!("There are {} more faults; --junit lists them all.\n\n", groups.len() - MAX_FAULTS);
        }
        text
    }

    fn skips(&self) -> String {
        let skipped = self.trials.iter().filter_map(|trial| Some(format!("  {}: {}\n", trial.place, trial.skipped?)));
        section("Not judged:", skipped)
    }

    /// The writes that a kill would leave for a person to settle.
    fn wakers(&self) -> String {
        let mut tools = BTreeMap::<(&str, &str), u64>::new();
        let executed = self.unbroken.calls.iter().filter(|call| call.attempt.is_some());
        for call in executed.filter(|call| call.terms.effect().is_write()) {
            let tool = &call.begin.tool;
            let why = match (&call.terms.probe, call.terms.on_interrupt) {
                (None, None | Some(OnInterrupt::Hold)) => "no probe",
                (Some(_), _) if self.trials.iter().any(|trial| trial.person.unanswered_probes.contains(tool)) => {
                    "its probe could not tell"
                }
                _ => continue,
            };
            *tools.entry((tool, why)).or_default() += 1;
        }
        let line = |((tool, why), calls): ((&str, &str), u64)| {
            format!("  {} ({}): {why}\n", one_line(tool, 90), counted(calls, "call"))
        };
        section("These writes would wake a person if they were cut off:", tools.into_iter().map(line))
    }

    fn verdict(&self) -> String {
        let (tried, failed) = (self.trials.len(), self.failed());
        let judged = counted((tried - self.skipped()) as u64, "kill point");
        let calls = counted(self.unbroken.calls.iter().filter(|call| call.attempt.is_some()).count() as u64, "call");
        let effects = counted(effects::lines(&self.unbroken.effects).count() as u64, "effect");
        let mut text = match failed {
            0 if self.is_safe() => format!("Safe at {judged} ({calls}, {effects}).\n"),
            0 => format!(
                "Not shown to be safe: only {judged} of {tried} could be judged. Does --reset undo everything?\n"
            ),
            _ => format!("Not safe at {failed} of {judged} ({calls}, {effects}).\n"),
        };
        if tried < self.all_points {
            text += &format!(
                "That is a sample of {}; to repeat it: --sample {tried} --seed {}\n",
                self.all_points, self.seed
            );
        }
        text
    }
}

fn section(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.collect();
    if lines.is_empty() { lines } else { format!("{heading}\n{lines}\n") }
}
