//! `ledger resolve` with a filter: shows the calls, and decides exactly those, as they were shown.

use std::io::IsTerminal;

use ledger_client::Client;
use ledger_console::args::Format;
use ledger_console::input::ask;
use ledger_console::out::{self, JsonList};
use ledger_core::model::{Action, CallView, Digest, EventNo, Key};
use ledger_core::protocol::{CallGet, CallHistory, CallQuery, CallResolve};
use ledger_core::render::describe;
use ledger_core::render::text::{counted, one_line};
use ledger_core::{Code, Error, Result};
use serde_json::json;

#[derive(clap::Args)]
#[command(next_help_heading = "With a filter")]
pub struct Review {
    /// Only list the calls, and print the value for --confirm
    #[arg(long)]
    dry_run: bool,
    /// Decide without asking, if the calls are still those of the dry run that printed this
    #[arg(long, value_name = "DIGEST", conflicts_with = "dry_run")]
    confirm: Option<String>,
    /// Show secrets
    #[arg(long)]
    reveal: bool,
}

/// A call that the filter found.
struct Found {
    job: String,
    run_id: String,
    key: Key,
    last_event: EventNo,
    line: String,
    /// The decision cannot be made for it.
    obstacle: Option<String>,
}

impl Review {
    /// `decision` lacks only its call. Exits 1 unless every call found is decided.
    pub fn run(&self, client: &Client, query: CallQuery, decision: &CallResolve, format: Format) -> Result<u8> {
        let found = find(client, CallQuery { reveal: self.reveal, ..query }, decision.action)?;
        let (digest, action) = (digest(&found, decision.action), decision.action);
        let ready = counted(found.iter().filter(|call| call.obstacle.is_none()).count() as u64, "call");
        let has_ready = found.iter().any(|call| call.obstacle.is_none());
        match &self.confirm {
            Some(given) if *given != digest => {
                let message = "the calls that fit are not those of that dry run, so nothing was decided";
                return Err(Error::new(Code::WrongStatus, message).hint("look at them again with --dry-run"));
            }
            Some(_) => {}
            None if self.dry_run || !has_ready => {
                show(&found, &digest, format);
                out::say(match found.len() {
                    0 => "no call fits".to_owned(),
                    _ if !has_ready => format!("`{action}` applies to none of them"),
                    _ => format!(
                        "nothing was decided; to {action} {ready}, put --confirm {digest} in place of --dry-run"
                    ),
                });
                return Ok(u8::from(!self.dry_run && !found.is_empty()));
            }
            None if !(std::io::stdin().is_terminal() && std::io::stdout().is_terminal()) || format == Format::Json => {
                return Err(Error::invalid(
                    "deciding by a filter needs a look at the calls first, and nobody can be asked here",
                )
                .hint("add --dry-run, which lists them and prints a value for --confirm"));
            }
            None => {
                show(&found, &digest, format);
                let answer = ask(&format!("Record `{action}` for {ready}? [y/N]"));
                if !answer.is_some_and(|answer| ["y", "yes"].contains(&&*answer.trim().to_lowercase())) {
                    out::say("nothing was decided");
                    return Ok(1);
                }
            }
        }
        Ok(decide(client, &found, decision, format))
    }
}

fn find(client: &Client, query: CallQuery, action: Action) -> Result<Vec<Found>> {
    let (reveal, mut found) = (query.reveal, Vec::new());
    // Nobody may approve what is not shown whole.
    let max_value_chars = (action != Action::Approve).then_some(600);
    for page in client.pages(CallQuery { current_lineage: true, max_value_chars: Some(0), ..query }) {
        for listed in page?.calls {
            let idempotency_key = listed.idempotency_key.to_string();
            let CallHistory { call, actions, events, .. } =
                match client.call(CallGet { idempotency_key, reveal, max_value_chars }) {
                    Err(gone) if gone.code == Code::NotFound => continue,
                    history => history?,
                };
            let state = |call: &CallView| (call.status, call.attempt, call.unproven);
            let obstacle = match actions.contains(&action) {
                _ if state(&call) != state(&listed) => Some("it changed during the search".to_owned()),
                false => Some(format!("`{action}` does not apply")),
                true => None,
            };
            let what = describe::call(&call, max_value_chars.map_or(usize::MAX, |chars| chars as usize));
            found.push(Found {
                line: format!("{}  {what}", describe::status(&call)),
                job: call.job,
                run_id: call.run_id,
                key: call.idempotency_key,
                last_event: events.last().map_or(EventNo::NONE, |event| event.seq),
                obstacle,
            });
        }
    }
    Ok(found)
}

/// Names exactly these calls, in these states, with this action.
fn digest(found: &[Found], action: Action) -> String {
    let ready = found.iter().filter(|call| call.obstacle.is_none());
    let calls: String = ready.map(|call| format!(" {}@{}", call.key, call.last_event)).collect();
    Digest::of(format!("{action}{calls}")).short()
}

fn show(found: &[Found], digest: &str, format: Format) {
    if format == Format::Json {
        let call = |call: &Found| json!({ "job": call.job, "idempotency_key": call.key, "last_event": call.last_event, "call": call.line, "obstacle": call.obstacle });
        out::json(&json!({ "calls": found.iter().map(call).collect::<Vec<_>>(), "confirm": digest }));
    } else {
        for call in found {
            let obstacle = call.obstacle.as_ref().map(|why| format!("  [left alone: {why}]")).unwrap_or_default();
            out::line(format!("{}  {}  {}{obstacle}", call.key.short(), one_line(&call.job, 200), call.line));
        }
    }
    out::flush();
}

fn decide(client: &Client, found: &[Found], decision: &CallResolve, format: Format) -> u8 {
    let (mut list, mut left, mut fault) = (JsonList::new("outcomes"), 0_u64, None);
    let mut turns = std::collections::BTreeSet::new();
    for call in found {
        let request = CallResolve {
            idempotency_key: call.key.to_string(),
            last_event: Some(call.last_event),
            ..decision.clone()
        };
        let refusal = call.obstacle.clone().or(fault.clone()).or_else(|| {
            let error = client.call(request).err()?;
            // Each further call would wait as long for a ledger that is out of reach.
            if error.code.is_retryable() {
                fault = Some("not tried, after an earlier error".to_owned());
                return Some(format!("{}; it may have been recorded all the same", error.message));
            }
            Some(error.message)
        });
        left += u64::from(refusal.is_some());
        turns.extend(refusal.is_none().then_some((&call.job, &call.run_id)));
        let (key, job) = (call.key.short(), one_line(&call.job, 200));
        match (format, refusal) {
            (Format::Json, error) => list.item(
                &json!({ "job": call.job, "idempotency_key": call.key, "decided": error.is_none(), "error": error }),
            ),
            (Format::Text, None) => out::line(format!("{key}  {job}  recorded {}", decision.action)),
            (Format::Text, Some(why)) => out::line(format!("{key}  {job}  not decided: {why}")),
        }
        out::flush();
    }
    if format == Format::Json {
        list.end(None);
    }
    out::flush();
    out::say(format!(
        "recorded {} for {} of {}",
        decision.action,
        found.len() as u64 - left,
        counted(found.len() as u64, "call")
    ));
    if format == Format::Text {
        turns.into_iter().for_each(|(job, run_id)| crate::resolve::say_outlook(client, job, run_id));
    }
    u8::from(left > 0)
}
