//! The unbroken run, and one trial for each kill point.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger_console::signals;
use ledger_core::render::text::listed;
use ledger_core::{Error, Result};
use ledger_engine::clock;
use parking_lot::Mutex;

use crate::DrillArgs;
use crate::calls::Call;
use crate::causes::{self, Cause};
use crate::effects::{self, Damage};
use crate::http::Shared;
use crate::launch::{Exit, Launcher};
use crate::person::Person;
use crate::points::Point;
use crate::scratch::Scratch;

/// A job that waits at a hold, and does not exit, has it settled after so long.
const PERSON_ARRIVES: Duration = Duration::from_millis(500);
/// Each resume follows a new decision, and a job has few to make after one kill.
const MAX_RESUMES: usize = 50;
/// How much longer parallel writes are given where the first guess about them may have been wrong.
const MORE_PATIENCE: u32 = 5;

pub struct Unbroken {
    pub calls: Arc<[Call]>,
    pub run_ends: usize,
    pub effects: String,
}

pub struct Drill<'a> {
    launcher: Launcher,
    args: &'a DrillArgs,
    pub unbroken: Unbroken,
    /// A second unbroken run has shown that only a kill changes the effects.
    is_repeatable: bool,
}

#[derive(Default)]
pub struct Trial {
    /// Follows "killed".
    pub place: String,
    /// Why it shows nothing either way.
    pub skipped: Option<&'static str>,
    pub damage: Vec<Damage>,
    /// How the last resume failed.
    pub stuck: Option<String>,
    pub causes: Vec<Cause>,
    pub person: Person,
    pub took: Duration,
}

impl<'a> Drill<'a> {
    /// Runs the job unbroken, and checks that a drill of it would mean something.
    pub fn begin(launcher: Launcher, args: &'a DrillArgs) -> Result<Self> {
        let unbroken = Unbroken { calls: Arc::default(), run_ends: 0, effects: String::new() };
        let mut drill = Self { launcher, args, unbroken, is_repeatable: false };
        drill.unbroken = drill.run_unbroken()?;
        if drill.unbroken.calls.iter().all(|call| call.attempt.is_none()) {
            return Err(Error::invalid(
                "the job recorded no call in the drill's scratch ledger, so nothing was killed",
            )
            .hint(
                "it must make its calls through the ledger and keep its environment; over plain HTTP, it must use \
                 $LEDGER_DB and $LEDGER_TOKEN. If it used another ledger, that one now holds this run",
            ));
        }
        if effects::lines(&drill.unbroken.effects).next().is_none() {
            return Err(Error::invalid(
                "--effects printed nothing after the unbroken run, so there is nothing to compare",
            )
            .hint("print one line for each thing that the job did"));
        }
        Ok(drill)
    }

    fn run_unbroken(&self) -> Result<Unbroken> {
        let scratch = self.reset(None)?;
        let (exit, _) = self.launch(&scratch, 0, 1)?;
        if let Some(fault) = exit.fault() {
            return Err(Error::invalid(format!("with no kill, the job {fault}\n"))
                .hint("a drill needs a job that succeeds each time that it is run after --reset"));
        }
        let effects = self.effects(&scratch)?;
        let scratch = scratch.lock();
        Ok(Unbroken { calls: scratch.calls.clone().into(), run_ends: scratch.run_ends, effects })
    }

    pub fn kill_at(&mut self, point: Point) -> Result<Trial> {
        let mut trial = self.trial(point, 1)?;
        if !trial.damage.is_empty() || trial.stuck.is_some() {
            self.check_repeatable()?;
        }
        if trial.may_be_a_wrong_guess() {
            trial = self.trial(point, MORE_PATIENCE)?;
        }
        if trial.may_be_a_wrong_guess() {
            let skipped = Some("the drill could not tell whether a parallel write had happened");
            trial = Trial { place: trial.place, skipped, took: trial.took, ..Trial::default() };
        }
        Ok(trial)
    }

    fn trial(&self, point: Point, patience: u32) -> Result<Trial> {
        let began = Instant::now();
        let mut trial = Trial { place: point.describe(&self.unbroken.calls), ..Trial::default() };
        let scratch = self.reset(Some(point))?;
        let (_, was_killed) = self.launch(&scratch, 0, patience)?;
        if was_killed {
            trial.stuck = self.resume(&scratch)?.fault();
            trial.damage = effects::compare(&self.unbroken.effects, &self.effects(&scratch)?);
            let mut scratch = scratch.lock();
            trial.causes = causes::find(&scratch)?;
            trial.person = std::mem::take(&mut scratch.person);
        } else {
            trial.skipped = Some("the job did not get there this time");
        }
        trial.took = began.elapsed();
        Ok(trial)
    }

    /// Runs the job again until nothing is left for a person to settle.
    fn resume(&self, scratch: &Shared) -> Result<Exit> {
        let mut launch = 1;
        loop {
            let before = scratch.lock().person.decisions;
            let (exit, _) = self.launch(scratch, launch, 1)?;
            let mut scratch = scratch.lock();
            let while_running = scratch.person.decisions;
            scratch.settle_holds()?;
            let person = &scratch.person;
            let is_freed = person.decisions > if exit.code == Some(0) { while_running } else { before };
            if launch == MAX_RESUMES || exit.code.is_none() || !is_freed && person.settles_at.is_none() {
                return Ok(exit);
            }
            while person.settles_at >= Some(clock::now()) && signals::received().is_none() {
                std::thread::sleep(Duration::from_millis(20));
            }
            launch += 1;
        }
    }

    /// Also returns whether the job reached its kill point.
    fn launch(&self, scratch: &Shared, launch: usize, patience: u32) -> Result<(Exit, bool)> {
        scratch.lock().launch = Some(launch);
        let exit = self.launcher.job(&self.args.command, scratch, || {
            let mut scratch = scratch.lock();
            if launch > 0 && scratch.held_since.is_some_and(|since| since.elapsed() > PERSON_ARRIVES) {
                scratch.settle_holds()?;
            }
            Ok(scratch.is_ready_for_kill(patience))
        })?;
        Ok((exit, scratch.lock().end_launch()))
    }

    /// A difference is blamed on a kill only if the job shows none without one.
    fn check_repeatable(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_repeatable, true) {
            return Ok(());
        }
        let second = self.run_unbroken()?;
        let Some(damage) = effects::compare(&self.unbroken.effects, &second.effects).pop() else { return Ok(()) };
        let kind = damage.identity().0.to_lowercase();
        let changed_call = second.calls.iter().find_map(|call| {
            let fields = call.differences(&self.unbroken.calls[call.original?]);
            (!fields.is_empty()).then(|| format!(", and in the arguments of {} ({})", call.begin.tool, listed(fields)))
        });
        let differences = format!("effects ({kind}: {}){}", damage.lines(), changed_call.unwrap_or_default());
        Err(Error::invalid(format!("two runs with no kill differ in their {differences}"))
            .hint("--reset must undo all that the job did, and --effects must leave out times and random ids"))
    }

    fn reset(&self, point: Option<Point>) -> Result<Shared> {
        self.launcher.clear_home()?;
        let scratch = Scratch::new(self.launcher.policy.clone(), Arc::clone(&self.unbroken.calls), point)?;
        let scratch = Arc::new(Mutex::new(scratch));
        self.launcher.shell("--reset", &self.args.reset, &scratch)?;
        Ok(scratch)
    }

    fn effects(&self, scratch: &Shared) -> Result<String> {
        self.launcher.shell("--effects", &self.args.effects, scratch)
    }
}

impl Trial {
    /// Adopting a write that had not happened can lose or change effects, but cannot repeat one.
    fn may_be_a_wrong_guess(&self) -> bool {
        let repeats = self.damage.iter().any(|damage| matches!(damage, Damage::Repeated(_)));
        let went_wrong = !self.damage.is_empty() || self.stuck.is_some();
        went_wrong && (self.person.guessed_rerun || self.person.guessed_adopt && !repeats)
    }
}
