//! Runs a plan's steps as calls, each once those that it needs are done.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use indicatif::ProgressBar;
use ledger_core::error::Doing;
use ledger_core::model::{Action, CallStatus, Decider, Effect};
use ledger_core::model::{CommandResult, Digest, Failure, Key, Stream};
use ledger_core::policy::Rule;
use ledger_core::protocol::{CallBegin, CallQuery, CallResolve};
use ledger_core::{Json, Result};
use parking_lot::{Condvar, Mutex};

use super::Plan;
use crate::exec::{Channel, CommandArgs, CommandCall, Ran, Sink, Terminal, environment, input_digest, play};
use crate::job::{Ending, Job, command_in};
use ledger_console::{out, signals};

/// What came of a step.
enum Outcome {
    /// With the digest of its stdout and output files.
    Produced(Digest),
    /// Its guard said no, or a step that it needs was left out.
    LeftOut,
    Stopped(Ending),
}

/// Which steps may start. The workers share it.
struct Board {
    waiting_for: Vec<usize>,
    ready: BTreeSet<usize>,
    running: BTreeSet<usize>,
    produced: Vec<Option<Digest>>,
    /// Why no more steps start.
    stop: Option<Result<Ending>>,
}

struct Runner<'a> {
    plan: &'a Plan,
    job: &'a Job,
    environment: Vec<(&'static str, Option<OsString>)>,
    outputs: PathBuf,
    /// For each step, the version of it that ran last.
    latest: HashMap<String, Key>,
    board: Mutex<Board>,
    changed: Condvar,
    bar: ProgressBar,
}

impl Plan {
    pub fn carry_out(&self, job: &Job) -> Result<Ending> {
        let outputs = job.home.scratch("run", &format!("{}/outputs", job.started.run_id))?;
        let mut environment = job.environment()?;
        environment.push(("LEDGER_OUTPUTS", Some(outputs.clone().into())));
        let waiting_for: Vec<usize> = self.needs.iter().map(Vec::len).collect();
        let ready = (0..waiting_for.len()).filter(|&step| waiting_for[step] == 0).collect();
        let runner = Runner {
            plan: self,
            job,
            environment,
            outputs,
            latest: latest_versions(job)?,
            board: Mutex::new(Board {
                produced: vec![None; waiting_for.len()],
                waiting_for,
                ready,
                running: BTreeSet::new(),
                stop: None,
            }),
            changed: Condvar::new(),
            bar: out::progress(Some(self.steps.len() as u64), "[{bar:24}] {pos}/{len} steps, {elapsed}  {wide_msg}"),
        };
        if !runner.bar.is_hidden() {
            runner.bar.enable_steady_tick(std::time::Duration::from_millis(250));
        }
        std::thread::scope(|scope| {
            for _ in 0..job.parallelism().min(self.steps.len()) {
                scope.spawn(|| runner.work());
            }
        });
        runner.bar.finish_and_clear();
        let stop = runner.board.into_inner().stop;
        match signals::received() {
            Some(signal) => Ok(Ending::Signalled { code: 128 + signal as u8, signal }),
            None => stop.unwrap_or(Ok(Ending::Succeeded)),
        }
    }
}

fn latest_versions(job: &Job) -> Result<HashMap<String, Key>> {
    let mut latest = HashMap::new();
    let query = CallQuery {
        job: Some(job.started.job.clone()),
        current_lineage: true,
        max_value_chars: Some(0),
        ..CallQuery::default()
    };
    for page in job.client.pages(query) {
        for call in page?.calls.into_iter().filter(|call| call.attempt > 0) {
            let version = (call.started_at, call.idempotency_key);
            let known = latest.entry(call.tool).or_insert(version);
            if known.0 <= version.0 {
                *known = version;
            }
        }
    }
    Ok(latest.into_iter().map(|(tool, (_, key))| (tool, key)).collect())
}

impl Runner<'_> {
    fn work(&self) {
        let mut board = self.board.lock();
        while board.stop.is_none() && signals::received().is_none() {
            let Some(position) = board.ready.pop_first() else {
                if board.running.is_empty() {
                    return;
                }
                self.changed.wait(&mut board);
                continue;
            };
            board.running.insert(position);
            self.bar.set_message(
                board.running.iter().map(|&step| &*self.plan.steps[step].id).collect::<Vec<_>>().join(", "),
            );
            let needs = self.plan.needs[position]
                .iter()
                .map(|&need| Some((self.plan.steps[need].id.clone(), board.produced[need]?)))
                .collect();
            let outcome = parking_lot::MutexGuard::unlocked(&mut board, || self.take_step(position, needs));
            board.running.remove(&position);
            match outcome {
                Ok(Outcome::Produced(digest)) => board.produced[position] = Some(digest),
                Ok(Outcome::LeftOut) => {}
                Ok(Outcome::Stopped(ending)) => _ = board.stop.get_or_insert(Ok(ending)),
                Err(error) => _ = board.stop.get_or_insert(Err(error)),
            }
            for &next in &self.plan.needed_by[position] {
                board.waiting_for[next] -= 1;
                if board.waiting_for[next] == 0 {
                    board.ready.insert(next);
                }
            }
            self.bar.inc(1);
            self.changed.notify_all();
        }
    }

    fn say(&self, name: &str, message: &str) {
        self.bar.suspend(|| out::say(format!("step {name}: {message}")));
    }

    /// `needs` is absent if one of them was left out.
    fn take_step(&self, position: usize, needs: Option<BTreeMap<String, Digest>>) -> Result<Outcome> {
        let step = &self.plan.steps[position];
        let Some(needs) = needs else {
            self.say(&step.id, "left out, as a step that it needs was");
            return Ok(Outcome::LeftOut);
        };
        if let Some(guard) = &step.when {
            let name = format!("{} (when)", step.id);
            let call = CommandCall {
                is_guard: true,
                ..self.call(name.clone(), guard, &[], &step.env, needs.clone(), Some(Effect::Read))?
            };
            let ran =
                call.run_without_input(&self.job.client, &mut StepSink { bar: &self.bar, copy: None, shown: true })?;
            match self.printed_by(&name, ran) {
                Ok(printed) if printed.exit_code == Some(0) => {}
                Ok(_) => {
                    self.say(&step.id, "left out: its guard said no");
                    return Ok(Outcome::LeftOut);
                }
                Err(ending) => return Ok(Outcome::Stopped(ending)),
            }
        }
        self.run_step(position, &needs, false)
    }

    fn run_step(&self, position: usize, needs: &BTreeMap<String, Digest>, redone: bool) -> Result<Outcome> {
        let (step, client) = (&self.plan.steps[position], &self.job.client);
        let mut call = self.call(step.id.clone(), &step.run, &step.inputs, &step.env, needs.clone(), step.effect)?;
        call.begin.outputs.clone_from(&step.outputs);
        call.rules =
            Vec::from_iter(step.approval.then(|| Rule { approval: true.into(), ..Rule::for_tool(&step.id) })).into();
        let path = self.outputs.join(&step.id);
        let create =
            || File::options().write(true).create(true).truncate(true).mode(0o600).open(&path).doing("writing", &path);
        let copy = (!self.plan.needed_by[position].is_empty()).then(create).transpose()?;
        let mut sink = StepSink { bar: &self.bar, copy, shown: true };
        let ran = call.run_without_input(client, &mut sink)?;
        if let Ran::Replayed { replay, args, printed, .. } = &ran {
            // The step changed and changed back: this receipt no longer tells how things stand.
            if !redone
                && replay.status != CallStatus::Failed
                && self.latest.get(&step.id).is_some_and(|&key| key != replay.idempotency_key)
            {
                let reason = "another version of the step has run since".to_owned();
                if replay.effect.is_write() {
                    self.say(
                        &step.id,
                        &format!(
                            "held: this write has run before, but {reason}. To run it again: {}",
                            client.audience.resolve(&replay.idempotency_key, "invalidate")
                        ),
                    );
                    return Ok(Outcome::Stopped(Ending::Held(format!("step {} changed back", step.id))));
                }
                client.call(CallResolve {
                    idempotency_key: replay.idempotency_key.to_string(),
                    action: Action::Invalidate,
                    reason,
                    by: Decider::Adapter,
                    adapter: Some("plan".to_owned()),
                    ..CallResolve::default()
                })?;
                return self.run_step(position, needs, true);
            }
            if sink.copy.is_some() {
                play(client, &self.job.started.run_id, args, printed, &mut StepSink { shown: false, ..sink })?;
            }
        }
        Ok(self.printed_by(&step.id, ran).map_or_else(Outcome::Stopped, |printed| Outcome::Produced(product(&printed))))
    }

    fn call(
        &self,
        tool: String,
        line: &str,
        inputs: &[String],
        env: &[String],
        needs: BTreeMap<String, Digest>,
        effect: Option<Effect>,
    ) -> Result<CommandCall> {
        let inputs =
            inputs.iter().map(|path| Ok((path.clone(), input_digest(path.as_ref())?))).collect::<Result<_>>()?;
        let argv = Vec::from(["sh", "-c", line].map(str::to_owned));
        let args = CommandArgs {
            variables: environment::named_in(&argv),
            env: environment::values_of(env.to_vec()),
            argv,
            cwd: ".".to_owned(),
            inputs,
            needs,
            argv_sha256: None,
        };
        let mut command = command_in("sh", &self.environment);
        command.args(&args.argv[1..]);
        let begin = CallBegin {
            run_id: self.job.started.run_id.clone(),
            tool,
            args: Json::plain(&args),
            effect,
            ..CallBegin::default()
        };
        Ok(CommandCall::new(begin, command))
    }

    /// What the step printed, or why the plan stops at it.
    fn printed_by(&self, name: &str, ran: Ran) -> Result<CommandResult, Ending> {
        let (status, code, printed) = match ran {
            Ran::Held(hold) => {
                self.say(name, &format!("held: {}", hold.message));
                return Err(Ending::Held(format!("step {name} waits for a decision")));
            }
            Ran::Replayed { replay, printed, code, changed, .. } => {
                if let Some(notice) = self.job.replay_notices().notice(&replay, changed, &self.job.client.audience) {
                    self.say(name, &notice);
                }
                (replay.status, code, printed)
            }
            Ran::Executed { code, finished, printed, .. } => {
                self.job.replay_notices().note_execution();
                (finished.status, code, printed)
            }
        };
        if matches!(status, CallStatus::Succeeded | CallStatus::Skipped) {
            return Ok(printed);
        }
        let doubt = if status == CallStatus::Failed { "" } else { ", and is in doubt" };
        let failure =
            Failure { message: format!("step {name} exited with status {code}{doubt}"), ..Failure::default() };
        Err(Ending::Failed { code: code.max(1), failure })
    }
}

fn product(printed: &CommandResult) -> Digest {
    let stdout = match &printed.stdout {
        Stream::Text(text) => Digest::of(text),
        Stream::Binary { base64 } => Digest::of(&base64.0),
        Stream::Large { sha256, .. } => *sha256,
    };
    let files = printed.files.iter().map(|file| &file.sha256.0[..]);
    Digest::of_parts(&[&stdout.0[..]].into_iter().chain(files).collect::<Vec<_>>())
}

/// Shows a step's output, and keeps its stdout for the steps that need it.
struct StepSink<'a> {
    bar: &'a ProgressBar,
    copy: Option<File>,
    shown: bool,
}

impl Sink for StepSink<'_> {
    fn write(&mut self, channel: Channel, bytes: &[u8]) -> io::Result<()> {
        if self.shown {
            // Later steps need the output even if nobody reads it here.
            _ = self.bar.suspend(|| Terminal.write(channel, bytes));
        }
        match &mut self.copy {
            Some(copy) if channel == Channel::Stdout => copy.write_all(bytes),
            _ => Ok(()),
        }
    }
}
