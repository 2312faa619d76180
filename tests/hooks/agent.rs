//! A stand-in for a harness: a shell that starts one hook for each event.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::{Space, Spawned, merged};

pub const HARNESSES: [&str; 3] = ["claude", "codex", "gemini"];
pub const PAY: &str = "pay --to ana >> payments";
pub const MAIL: &str = "mail ana";
pub const PACKET: &str = "# Resume packet";
pub const DOUBT: &str = "may or may not have taken effect";
pub const STOPPED: &str = "was interrupted or timed out";
pub const WARNING: &str = "it may repeat one that you have lost track of";
pub const RECEIPT: &str = "replay: this call succeeded";
/// The time of a transcript's record that is newer than any call.
pub const LATER: &str = "2200-01-01T00:00:00.000Z";

/// As the harnesses do, it starts each hook through `sh -c`.
const SCRIPT: &str = r#"while read -r line; do
    printf %s "$line" | sh -c "ledger hook $0" >answer.$$ 2>>stderr; printf '%s %s\n' $? "$(cat answer.$$)"
done"#;

pub fn recorded(harness: &str) -> Value {
    let path = format!("{}/tests/hooks/payloads/{harness}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// The command that a message gives for that case.
pub fn offered<'a>(reason: &'a str, case: &str) -> &'a str {
    reason.lines().find_map(|line| line.trim().strip_prefix(case)).unwrap().trim()
}

pub struct Agent {
    pub space: Space,
    pub harness: &'static str,
    pub session: String,
    pub process: Spawned,
    answers: BufReader<ChildStdout>,
    payloads: Value,
    calls: u32,
}

fn launch(space: &Space, harness: &str) -> (Spawned, BufReader<ChildStdout>) {
    let mut process =
        space.spawn(space.program("sh", &["-c", SCRIPT, harness]).stdin(Stdio::piped()).stdout(Stdio::piped()));
    let answers = BufReader::new(process.0.stdout.take().unwrap());
    (process, answers)
}

impl Agent {
    /// It has sent no event yet.
    pub fn silent(harness: &'static str, mut space: Space) -> Self {
        let session = uuid::Uuid::new_v4().to_string();
        space.job = format!("{harness}-{session}");
        let (process, answers) = launch(&space, harness);
        Self { space, harness, session, process, answers, payloads: recorded(harness), calls: 0 }
    }

    pub fn start(harness: &'static str) -> Self {
        Self::start_in(harness, Space::new())
    }

    pub fn start_in(harness: &'static str, space: Space) -> Self {
        let mut agent = Self::silent(harness, space);
        assert_eq!((agent.send("SessionStart", json!({})), agent.prompt()), (Value::Null, None));
        agent
    }

    /// Claude Code's and Codex's name for the event, or Gemini CLI's.
    fn either<'a>(&self, common: &'a str, gemini: &'a str) -> &'a str {
        if self.harness == "gemini" { gemini } else { common }
    }

    /// The recorded payload of that name, in this session and folder.
    pub fn payload(&self, name: &str, more: Value) -> Value {
        let own = json!({ "session_id": self.session, "cwd": self.space.path(""), "transcript_path": self.space.path("transcript") });
        merged(merged(self.payloads[name].clone(), own), more)
    }

    /// The hook's answer. It must exit 0, and grant nothing but the ledger's own commands.
    #[track_caller]
    pub fn send_text(&mut self, event: &str) -> Value {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{event}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let answer = line.strip_prefix("0 ").unwrap_or_else(|| panic!("{line}{}", self.space.read("stderr")));
        assert!(!answer.contains(r#""allow""#) || self.harness == "claude" && event.contains("ledger "), "{answer}");
        assert!(!self.space.read("stderr").contains("panicked"), "{answer}");
        if answer.trim().is_empty() { Value::Null } else { serde_json::from_str(answer).unwrap() }
    }

    #[track_caller]
    pub fn send(&mut self, name: &str, more: Value) -> Value {
        self.send_text(&self.payload(name, more).to_string())
    }

    /// The context that the model is given.
    pub fn context(&mut self, name: &str) -> Option<String> {
        let output = self.send(name, json!({}))["hookSpecificOutput"].take();
        assert!(output.is_null() || output["hookEventName"] == self.payloads[name]["hook_event_name"]);
        output["additionalContext"].as_str().map(Into::into)
    }

    pub fn prompt(&mut self) -> Option<String> {
        self.context(self.either("UserPromptSubmit", "BeforeAgent"))
    }

    /// The reminder, if the turn may not end.
    pub fn stop(&mut self) -> Option<String> {
        let answer = self.send(self.either("Stop", "AfterAgent"), json!({}));
        assert!(answer.is_null() || answer["decision"] == "block", "{answer}");
        answer["reason"].as_str().map(Into::into)
    }

    /// A call with a new id, and with the shell a new description.
    pub fn call(&mut self, tool: &str, input: Value) -> Value {
        self.calls += 1;
        let id = Some(format!("call_{}", self.calls)).filter(|_| self.harness != "gemini");
        json!({ "tool_name": tool, "tool_input": input, "tool_use_id": id })
    }

    pub fn shell(&mut self, command: &str) -> Value {
        let input = json!({ "command": command, "description": format!("step {}", self.calls) });
        self.call(self.either("Bash", "run_shell_command"), input)
    }

    /// The reason, if the call is denied or put to the person.
    pub fn before(&mut self, call: &Value) -> Option<String> {
        let answer = self.send(self.either("PreToolUse", "BeforeTool"), call.clone());
        let (decision, reason) = match self.harness {
            _ if answer.is_null() || answer["hookSpecificOutput"]["permissionDecision"] == "allow" => return None,
            "gemini" => (&answer["decision"], &answer["reason"]),
            _ => (
                &answer["hookSpecificOutput"]["permissionDecision"],
                &answer["hookSpecificOutput"]["permissionDecisionReason"],
            ),
        };
        assert!(decision == "deny" || decision == "ask", "{answer}");
        Some(format!("{}{}", if decision == "ask" { "[asks the person] " } else { "" }, reason.as_str().unwrap()))
    }

    #[track_caller]
    pub fn allow(&mut self, call: Value) -> Value {
        assert_eq!(self.before(&call), None, "{}", self.harness);
        call
    }

    /// A shell call that is let through and has no outcome yet.
    #[track_caller]
    pub fn begin(&mut self, command: &str) -> Value {
        let call = self.shell(command);
        self.allow(call)
    }

    pub fn succeed(&mut self, call: &Value) {
        if self.harness == "codex" {
            self.complete_item(call, json!({ "status": "completed", "exit_code": 0 }));
        }
        assert_eq!(self.send(self.either("PostToolUse", "AfterTool"), call.clone()), Value::Null);
    }

    /// Codex's record of how the call ended.
    pub fn complete_item(&self, call: &Value, item: Value) {
        let item = merged(item, json!({ "id": call["tool_use_id"] }));
        self.space.write("transcript", json!({ "payload": { "type": "item_completed", "item": item } }).to_string());
    }

    /// What the hook adds to the call's outcome for the model.
    pub fn after(&mut self, name: &str, call: &Value, outcome: Value) -> Option<String> {
        self.send(name, merged(call.clone(), outcome))["hookSpecificOutput"]["additionalContext"]
            .as_str()
            .map(Into::into)
    }

    pub fn exit_with(&mut self, call: &Value, code: i64, output: &str) -> Option<String> {
        match self.harness {
            "claude" => {
                self.after("PostToolUseFailure", call, json!({ "error": format!("Exit code {code}\n{output}") }))
            }
            "codex" => {
                self.complete_item(call, json!({ "status": "failed", "exit_code": code, "aggregated_output": output }));
                self.after("PostToolUse", call, json!({ "tool_response": output }))
            }
            _ => {
                let content = format!("Output: {output}\nExit Code: {code}\nProcess Group PGID: 5");
                self.after(
                    "AfterTool",
                    call,
                    json!({ "tool_response": { "llmContent": content, "returnDisplay": output } }),
                )
            }
        }
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Value {
        let call = self.begin(command);
        self.succeed(&call);
        call
    }

    #[track_caller]
    pub fn denied(&mut self, command: &str, why: &str) -> String {
        let call = self.shell(command);
        let reason = self.before(&call).unwrap_or_else(|| panic!("{} let `{command}` run", self.harness));
        assert!(reason.contains(why), "{reason}");
        reason
    }

    /// `kill -9`, then a new process that has sent nothing yet.
    pub fn relaunch(&mut self) {
        self.process.kill();
        (self.process, self.answers) = launch(&self.space, self.harness);
    }

    /// What the model is given, which for Gemini CLI must come with the prompt.
    pub fn announce_resume(&mut self) -> Option<String> {
        let (at_start, with_prompt) = (self.context("SessionStart.resume"), self.prompt());
        let (given, other) = if self.harness == "gemini" { (with_prompt, at_start) } else { (at_start, with_prompt) };
        assert_eq!(other, None);
        given
    }

    pub fn resume(&mut self) -> Option<String> {
        self.relaunch();
        self.announce_resume()
    }

    /// `kill -9`, then a new conversation in the same project, or the one with that id. Returns what the model is given.
    pub fn open(&mut self, harness: &'static str, session: Option<&str>) -> Option<String> {
        (self.harness, self.payloads) = (harness, recorded(harness));
        self.session = session.map_or(uuid::Uuid::new_v4().to_string(), Into::into);
        self.space.job = format!("{harness}-{}", self.session);
        self.relaunch();
        self.context("SessionStart").or(self.prompt())
    }

    pub fn exit(&mut self) {
        assert_eq!(self.send("SessionEnd", json!({})), Value::Null);
    }

    pub fn job(&self) -> Value {
        self.space.json(&["status", &self.space.job])
    }

    /// One member of each call.
    pub fn column(&self, member: &str) -> Vec<Value> {
        self.space.calls(None).into_iter().map(|mut call| call[member].take()).collect()
    }

    pub fn statuses(&self) -> Vec<Value> {
        self.column("status")
    }
}
