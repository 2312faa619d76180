//! Random jobs, crashed at random points, must have the effects of an unbroken run.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tool_ledger::model::{Ending, Key};
use tool_ledger::ops::{Begun, CallBegin, CallFinish, JobGet, LedgerVerify};
use tool_ledger::{Action, CallStatus, Effect, Json, Ledger, Run, RunStart};

#[derive(Debug, Clone)]
struct Step {
    effect: Effect,
    /// Few values, so that identical calls are common.
    argument: u8,
    keyed: bool,
    /// The tool says no, and the job takes a fallback.
    fails: bool,
    checkpoint: bool,
}

/// What the tools act on. Each write changes what later calls see and are asked.
#[derive(Default)]
struct World {
    writes: Vec<(String, u64)>,
    /// The answers given, as a person who checks a call in doubt would find them.
    answers: Vec<(Key, u32, Option<u64>)>,
}

struct Crash;

struct Harness<'a> {
    ledger: &'a Ledger,
    run: Run,
    world: &'a mut World,
    /// Crashes at that many points from now.
    fuse: Option<u32>,
    cut_off: &'a mut HashSet<Key>,
}

impl Harness<'_> {
    fn point(&mut self, in_flight: Option<Key>) -> Result<(), Crash> {
        if self.fuse == Some(0) {
            self.cut_off.extend(in_flight);
            return Err(Crash);
        }
        self.fuse = self.fuse.map(|left| left - 1);
        Ok(())
    }

    /// The tool's result, or `None` if it failed.
    fn call(&mut self, tool: &str, step: &Step, argument: u64, key: Option<String>) -> Result<Option<u64>, Crash> {
        self.point(None)?;
        let run_id = self.run.id().to_owned();
        let begin = CallBegin {
            run_id: run_id.clone(),
            tool: tool.into(),
            args: json!(argument).into(),
            effect: Some(step.effect),
            key,
            ..CallBegin::default()
        };
        let begun = self.ledger.request(begin).unwrap();
        let key = begun.idempotency_key();
        let attempt = match begun {
            Begun::Replay(replay) => {
                return Ok(replay
                    .result
                    .filter(|_| replay.status == CallStatus::Succeeded)
                    .map(|result| result.read().unwrap()));
            }
            Begun::Hold(hold) => panic!("an unchanged job is held: {}", hold.message),
            Begun::Execute(execution) => execution.attempt,
        };
        self.point(Some(key))?;
        let answer = (!step.fails).then(|| argument + self.world.writes.len() as u64);
        if step.effect.is_write() && !step.fails {
            self.world.writes.push((tool.to_owned(), argument));
        }
        self.world.answers.push((key, attempt, answer));
        self.point(Some(key))?;
        let status = if step.fails { Ending::Failed } else { Ending::Succeeded };
        let finish = CallFinish {
            run_id,
            idempotency_key: Some(key),
            status: Some(status),
            result: Some(json!(answer).into()),
            ..CallFinish::default()
        };
        self.ledger.request(finish).unwrap();
        Ok(answer)
    }

    /// Settles each held call truthfully.
    fn settle(&mut self) {
        for decision in self.run.started().decisions.iter().filter(|decision| decision.action == Action::Hold) {
            let key = decision.idempotency_key;
            let (action, result) =
                match self.world.answers.iter().find(|found| (found.0, found.1) == (key, decision.evidence.attempt)) {
                    None => (Action::Rerun, None),
                    Some((_, _, None)) => (Action::Fail, None),
                    Some((_, _, Some(answer))) => (Action::Adopt, Some(Json::from(json!(answer)))),
                };
            self.ledger.resolve(key, action, "checked", result).unwrap();
        }
    }

    fn job(&mut self, steps: &[Step]) -> Result<u64, Crash> {
        self.settle();
        let (first, mut total): (usize, u64) = self.run.state().unwrap().unwrap_or((0, 0));
        for (index, step) in steps.iter().enumerate().skip(first) {
            let tool = format!("{}-{}", step.effect, step.fails);
            let key = step.keyed.then(|| index.to_string());
            total += match self.call(&tool, step, u64::from(step.argument) + total % 2, key)? {
                Some(answer) => answer,
                None => self
                    .call("fallback", &Step { effect: Effect::Write, fails: false, ..step.clone() }, 0, None)?
                    .unwrap(),
            };
            if step.checkpoint {
                self.run.checkpoint(&(index + 1, total)).unwrap();
            }
        }
        self.point(None)?;
        self.run.succeed().unwrap();
        Ok(total)
    }
}

/// Runs the job to its end through the crashes. Returns its result and its writes.
fn play(steps: &[Step], crashes: &[(u32, bool)]) -> (u64, Vec<(String, u64)>) {
    let (ledger, mut world, mut cut_off) = (Ledger::in_memory().unwrap(), World::default(), HashSet::new());
    let mut attempts =
        crashes.iter().map(|&(fuse, from_checkpoint)| (Some(fuse), from_checkpoint)).chain([(None, true)]);
    let total = loop {
        let (fuse, from_checkpoint) = attempts.next().unwrap();
        let start = RunStart {
            from: from_checkpoint.then(|| "checkpoint".into()),
            max_retries: Some(99),
            ..RunStart::new("job")
        };
        let run = ledger.start(start).unwrap();
        if let Ok(total) = (Harness { ledger: &ledger, run, world: &mut world, fuse, cut_off: &mut cut_off }).job(steps)
        {
            break total;
        }
    };
    let decided = ledger.request(JobGet { job: "job".into(), ..JobGet::default() }).unwrap().decisions;
    assert_eq!(decided.iter().map(|decision| decision.idempotency_key).collect::<HashSet<_>>(), cut_off);
    assert!(ledger.request(LedgerVerify::default()).unwrap().faults.is_empty());
    (total, world.writes)
}

fn step() -> impl Strategy<Value = Step> {
    let effect =
        prop::sample::select(&[Effect::Read, Effect::Idempotent, Effect::Write, Effect::Write, Effect::Once][..]);
    (effect, 0..2_u8, prop::bool::weighted(0.15), prop::bool::weighted(0.15), prop::bool::weighted(0.25))
        .prop_map(|(effect, argument, keyed, fails, checkpoint)| Step { effect, argument, keyed, fails, checkpoint })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_crashed_job_has_the_effects_of_an_unbroken_one(
        steps in prop::collection::vec(step(), 1..25),
        crashes in prop::collection::vec((0..40_u32, any::<bool>()), 1..8),
    ) {
        prop_assert_eq!(play(&steps, &crashes), play(&steps, &[]));
    }
}
