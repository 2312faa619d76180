//! Drives the real binary from outside, as a harness or a shell user would.
//!
//! With `TEST_LEDGER_DB` set, every [`Space::new`] uses that database or service (and
//! `TEST_LEDGER_TOKEN` or `TEST_LEDGER_KEY_FILE`), which makes the tests of the rules a conformance suite.
#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod dice;
pub mod outcomes;
pub mod terminal;

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

pub const LEDGER: &str = env!("CARGO_BIN_EXE_ledger");

pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// `base` with the members of `more`.
pub fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// An empty project folder with one job name. What was spawned in it is killed when it is dropped.
pub struct Space {
    folder: tempfile::TempDir,
    pub job: String,
    /// Set for every command, on top of a cleared environment.
    pub env: Vec<(String, String)>,
    groups: RefCell<Vec<Pid>>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Done {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    pub fn of(command: &mut Command) -> Self {
        use std::os::unix::process::ExitStatusExt;
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
        Self { code, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    /// Asserts that stdout or stderr holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text) || self.stdout.contains(text), "no {text:?} in {self:#?}");
        self
    }
}

impl Space {
    /// On the store under test.
    pub fn new() -> Self {
        let mut space = Self::sqlite();
        for name in ["LEDGER_DB", "LEDGER_TOKEN", "LEDGER_KEY_FILE"] {
            space.env.extend(std::env::var(format!("TEST_{name}")).ok().map(|value| (name.to_owned(), value)));
        }
        space
    }

    /// Always on its own SQLite file.
    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join(".ledger")).unwrap();
        let job = format!("job-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        let path = format!("{}:{}", Path::new(LEDGER).parent().unwrap().display(), std::env::var("PATH").unwrap());
        Self { folder, job, env: vec![("PATH".into(), path), ("TZ".into(), "UTC".into())], groups: RefCell::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn db(&self) -> PathBuf {
        self.path(".ledger/runtime_state.db")
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// A run's `resume_packet` or `job_completion` file. An encrypted ledger writes none, and prints the same on request.
    pub fn report(&self, kind: &str, run_id: &str, form: &str) -> String {
        let file = self.read(&format!(".ledger/{kind}_{run_id}.{form}"));
        if self.env.iter().all(|(name, _)| name != "LEDGER_KEY_FILE") {
            return file;
        }
        assert_eq!(file, "");
        let command = if kind == "resume_packet" { "packet" } else { "summary" };
        let format = if form == "json" { &["--format", "json"][..] } else { &[] };
        self.ledger(&[&[command, run_id], format].concat()).exits(0).stdout
    }

    /// Any program, in this folder, with `ledger` on its `PATH`.
    pub fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(self.folder.path())
            .env_clear()
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program(LEDGER, args)
    }

    pub fn ledger(&self, args: &[&str]) -> Done {
        Done::of(&mut self.command(args))
    }

    pub fn sh(&self, line: &str) -> Done {
        Done::of(&mut self.program("sh", &["-c", line]))
    }

    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ledger(&[args, &["--format", "json"]].concat()).exits(0).stdout).unwrap()
    }

    /// The job's calls; with a status, only those.
    pub fn calls(&self, status: Option<&str>) -> Vec<Value> {
        let filter = status.map_or(vec![], |status| vec!["--status", status]);
        self.json(&[&["query", "--job", &self.job][..], &filter].concat())["calls"].as_array().unwrap().clone()
    }

    /// Starts the command in a process group of its own.
    pub fn spawn(&self, command: &mut Command) -> Spawned {
        // A suite that was started with `&` or `nohup` ignores these, and its children would inherit that.
        let restore_signals = || {
            for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
                // SAFETY: `signal` is async-signal-safe, and the default action needs no handler.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        let child = unsafe { command.pre_exec(restore_signals) }.process_group(0).spawn().unwrap();
        self.groups.borrow_mut().push(Pid::from_child(&child));
        Spawned(child)
    }

    /// Starts `ledger` with its output discarded.
    pub fn background(&self, args: &[&str]) -> Spawned {
        self.spawn(self.command(args).stdout(Stdio::null()).stderr(Stdio::null()))
    }

    pub fn rpc(&self) -> Harness {
        let mut process = self.spawn(self.command(&["rpc"]).stdin(Stdio::piped()).stdout(Stdio::piped()));
        let answers = BufReader::new(process.0.stdout.take().unwrap());
        Harness { process, answers, started: Value::Null }
    }

    /// A harness with a started run of the job, or the code of the refusal.
    pub fn try_start(&self, params: Value) -> Result<Harness, String> {
        let mut harness = self.rpc();
        harness.started = harness.ask("run.start", merged(json!({ "job": self.job }), params))?;
        Ok(harness)
    }

    #[track_caller]
    pub fn start(&self, params: Value) -> Harness {
        self.try_start(params).unwrap()
    }

    #[track_caller]
    pub fn refusal(&self, params: Value) -> String {
        self.try_start(params).err().expect("the start is refused")
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        self.groups.take().into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    }
}

/// The leader of a process group.
pub struct Spawned(pub Child);

impl Spawned {
    pub fn signal_group(&self, signal: Signal) {
        _ = kill_process_group(Pid::from_child(&self.0), signal);
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Its exit status, as a shell reports it.
    pub fn wait(&mut self) -> i32 {
        use std::os::unix::process::ExitStatusExt;
        until("the process to end", || self.0.try_wait().unwrap().is_some());
        let status = self.0.wait().unwrap();
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }

    /// `kill -9` for the whole group.
    pub fn kill(&mut self) {
        self.signal_group(Signal::KILL);
        self.wait();
    }
}

/// One `ledger rpc` process.
pub struct Harness {
    pub process: Spawned,
    answers: BufReader<ChildStdout>,
    pub started: Value,
}

impl Harness {
    pub fn write(&mut self, bytes: &[u8]) {
        self.process.0.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line
    }

    /// Sends params given as text, and returns the whole answer as text.
    pub fn ask_raw(&mut self, method: &str, params: &str) -> String {
        self.write(
            format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"{method}\",\"params\":{params}}}\n").as_bytes(),
        );
        self.read_line()
    }

    /// The result, or the error's code.
    pub fn ask(&mut self, method: &str, params: Value) -> Result<Value, String> {
        let mut answer: Value = serde_json::from_str(&self.ask_raw(method, &params.to_string())).unwrap();
        match answer["error"]["data"]["code"].as_str() {
            Some(code) => Err(code.to_owned()),
            None => Ok(answer["result"].take()),
        }
    }

    pub fn run_id(&self) -> String {
        self.started["run_id"].as_str().unwrap().to_owned()
    }

    /// As `ask`, with this harness's `run_id`.
    pub fn in_run(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.ask(method, merged(json!({ "run_id": self.run_id() }), params))
    }

    /// `call` holds the tool, the arguments and whatever else `call.begin` takes.
    #[track_caller]
    pub fn begin(&mut self, call: &Value) -> Value {
        self.in_run("call.begin", call.clone()).unwrap()
    }

    #[track_caller]
    pub fn finish(&mut self, begun: &Value, status: &str, more: Value) -> Value {
        let finish = json!({ "idempotency_key": begun["idempotency_key"], "status": status });
        self.in_run("call.finish", merged(finish, more)).unwrap()
    }

    /// Begins a call that must execute.
    #[track_caller]
    pub fn execute(&mut self, call: &Value) -> Value {
        let begun = self.begin(call);
        assert_eq!(begun["verdict"], "execute", "{begun}");
        begun
    }

    #[track_caller]
    pub fn succeed(&mut self, call: &Value, result: impl Into<Value>) -> Value {
        let begun = self.execute(call);
        self.finish(&begun, "succeeded", json!({ "result": result.into() }));
        begun
    }

    #[track_caller]
    pub fn fail(&mut self, call: &Value) -> Value {
        let begun = self.execute(call);
        self.finish(&begun, "failed", json!({ "error": { "message": "no" } }));
        begun
    }

    /// The result of a call that must replay as a success.
    #[track_caller]
    pub fn receipt(&mut self, call: &Value) -> Value {
        let mut answer = self.begin(call);
        assert_eq!((&answer["verdict"], &answer["status"]), (&json!("replay"), &json!("succeeded")), "{answer}");
        answer["result"].take()
    }

    /// The reason for which a call that must be held is held.
    #[track_caller]
    pub fn held(&mut self, call: &Value) -> String {
        let answer = self.begin(call);
        assert_eq!(answer["verdict"], "hold", "{answer}");
        answer["reason"].as_str().unwrap().to_owned()
    }

    pub fn resolve(&mut self, begun: &Value, action: &str, more: Value) -> Result<Value, String> {
        let decision = json!({ "idempotency_key": begun["idempotency_key"], "action": action, "reason": "checked" });
        self.ask("call.resolve", merged(decision, more))
    }

    pub fn end(&mut self, status: &str) -> Result<Value, String> {
        self.in_run("run.end", json!({ "status": status }))
    }

    pub fn crash(mut self) {
        self.process.kill();
    }
}

/// `tool:action` for each decision in a result.
pub fn actions(result: &Value) -> Vec<String> {
    let text = |decision: &Value, member: &str| decision[member].as_str().unwrap().to_owned();
    let decisions = result["decisions"].as_array().unwrap().iter();
    decisions.map(|decision| format!("{}:{}", text(decision, "tool"), text(decision, "action"))).collect()
}
