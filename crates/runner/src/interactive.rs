//! `ledger resume -i`: asks the person at the terminal about each hold.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use ledger_client::Client;
use ledger_console::connect::{current_folder, variable};
use ledger_console::input::ask;
use ledger_console::{EXIT_HELD, out};
use ledger_core::error::Doing;
use ledger_core::model::{Action, CallStatus, CallView};
use ledger_core::protocol::{CallGet, CallHistory, CallResolve, RunPreview, RunStart};
use ledger_core::render::describe;
use ledger_core::render::text::{listed, one_line};
use ledger_core::{Code, Error, Json, Result};

use crate::job::Job;
use crate::plan::Plan;

pub struct Interview {
    /// Where the command was typed. A resume goes on to the job's folder.
    folder: PathBuf,
}

impl Interview {
    pub fn new() -> Result<Self> {
        if !std::io::stdin().is_terminal() || variable("LEDGER_RUN_ID").is_some() {
            return Err(Error::invalid("--interactive needs a person at a terminal, outside any job")
                .hint("see the holds with --dry-run, and settle them with `ledger resolve`"));
        }
        Ok(Self { folder: current_folder()? })
    }

    /// Asks about what `request` would hold, and so about nothing that a probe or a rule settles. Then runs the job.
    pub fn resume(
        &self,
        client: Client,
        request: RunStart,
        begin: impl FnOnce(Client) -> Result<Job>,
        plan: Option<Plan>,
    ) -> Result<u8> {
        let holds = |client: &Client| Ok::<_, Error>(client.call(RunPreview { start: request.clone() })?.hold);
        let (held, mut all_decided) = (holds(&client)?, true);
        for (index, hold) in held.calls.iter().enumerate() {
            out::line(format!("\nHold {} of {}", index + 1, held.count));
            let Some(decided) = settle_one(&client, hold)? else {
                out::say("nothing was started; the decisions made so far stand");
                return Ok(EXIT_HELD);
            };
            all_decided &= decided;
        }
        out::flush();
        let job = begin(client)?;
        let client = Arc::clone(&job.client);
        let status = job.carry_out(plan)?;
        if status == EXIT_HELD && all_decided && holds(&client)?.count > 0 { self.start_over() } else { Ok(status) }
    }

    /// A process owns one run, and its signals, so the next round takes a new one.
    fn start_over(&self) -> Result<u8> {
        let mut again = Command::new(std::env::current_exe().doing("finding", "this program")?);
        Err(Error::io("starting again", again.args(std::env::args_os().skip(1)).current_dir(&self.folder).exec()))
    }
}

/// Whether it was decided; `None` to quit.
fn settle_one(client: &Client, hold: &CallView) -> Result<Option<bool>> {
    let mut reveal = false;
    loop {
        let idempotency_key = hold.idempotency_key.to_string();
        let history = client.call(CallGet { idempotency_key: idempotency_key.clone(), reveal, max_value_chars: None });
        let CallHistory { call, actions, events, .. } = match history {
            Err(refusal) if reveal && refusal.code == Code::Forbidden => {
                out::complain(&refusal);
                reveal = false;
                continue;
            }
            history => history?,
        };
        describe(&call, hold);
        if actions.is_empty() || call.status.is_finished() && !call.unproven {
            out::line("There is nothing to decide about it now.");
            return Ok(Some(false));
        }
        let Some(answer) = ask(&format!("{}; or reveal, later, quit:", listed(&actions))) else { return Ok(None) };
        let action = match &*answer.trim().to_lowercase() {
            "quit" | "q" => return Ok(None),
            "later" => return Ok(Some(false)),
            "reveal" => {
                reveal = true;
                continue;
            }
            word => word.parse::<Action>().ok().filter(|action| actions.contains(action)),
        };
        let Some(action) = action else {
            out::say("type one of those words");
            continue;
        };
        let result = match action {
            Action::Adopt => match ask_result(call.exec) {
                Some(result) => result,
                None => return Ok(None),
            },
            _ => None,
        };
        let Some(reason) = ask("Reason:") else { return Ok(None) };
        let last_event = events.last().map(|event| event.seq);
        match client.call(CallResolve { idempotency_key, action, reason, result, last_event, ..CallResolve::default() })
        {
            Ok(_) => {
                out::say(format!("recorded {action}"));
                return Ok(Some(true));
            }
            Err(refusal) => out::complain(&refusal),
        }
    }
}

/// `hold` is the call as the start would leave it.
fn describe(call: &CallView, hold: &CallView) {
    let what = describe::call(call, usize::MAX);
    out::line(format!("Call {} is {}: {what}", call.idempotency_key.short(), describe::status(call)));
    let why = match call.status {
        CallStatus::AwaitingApproval => call.approval_reason.clone(),
        _ => hold.decision.as_ref().map(|decision| decision.reason.clone()),
    };
    for fact in [why, describe::outcome(call, 400)].into_iter().flatten() {
        out::line(format!("  {}", one_line(&fact, 400)));
    }
}

/// `None` at the end of the input.
fn ask_result(is_command: bool) -> Option<Option<Json>> {
    if is_command {
        let line = ask("The line that it printed (empty if the job does not read it):")?;
        return Some(Some(Json::string(&if line.is_empty() { line } else { line + "\n" })));
    }
    loop {
        match ask("What it returned, as JSON (empty for null):")?.trim() {
            "" => return Some(None),
            text => match Json::parse(text) {
                Ok(result) => return Some(Some(result)),
                Err(error) => out::complain(&error),
            },
        }
    }
}
