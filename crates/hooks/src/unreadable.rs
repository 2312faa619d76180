//! Events that are not this harness's. Other programs load its settings too, and none may go unrecorded in silence.

use ledger_console::out;
use ledger_core::Error;
use ledger_core::json::tokens::{Tokens, as_text};
use ledger_core::policy::shell::Command;
use ledger_core::render::text::one_line;
use ledger_core::render::{conversation, mask};
use serde_json::json;

use super::event::{Event, Input};
use super::harness::{self, Harness};

/// What the programs that have hooks call the event before a tool runs, in lower case.
const BEFORE_A_TOOL: [&str; 4] = ["pretooluse", "beforetool", "beforeshellexecution", "beforemcpexecution"];

/// The event, or what is wrong with it.
pub fn check<'i, 'a>(
    harness: &Harness,
    input: Result<&'i Input<'a>, &Error>,
) -> Result<(&'i Input<'a>, Event<'a>), String> {
    let input = input.map_err(|error| error.message.clone())?;
    let name = input.text("hook_event_name");
    if is_cursors(input) {
        return Err("it comes from Cursor".to_owned());
    }
    if !harness.setup.events.contains(&&*name) && !harness.setup.other_events.contains(&&*name) {
        return Err(format!("no event has the name `{}`", one_line(&mask::text(&name), 80)));
    }
    Ok((input, (harness.read)(input).ok_or("it names no tool")?))
}

fn is_cursors(input: &Input) -> bool {
    input.raw("cursor_version").is_some()
}

/// Denies what may be a write, in the sender's words as far as they are known. Of all else it warns.
pub fn answer(harness: &Harness, text: &str, input: Option<&Input>, cause: &str) {
    let name = input.map_or_else(|| name_in_fragment(text), |input| input.text("hook_event_name").into_owned());
    let is_denied = BEFORE_A_TOOL.contains(&&*name.to_ascii_lowercase()) && !input.is_some_and(only_reads);
    let message = conversation::unreadable_event(harness.name, cause, is_denied);
    let sender = harness::ALL.into_iter().find(|sender| sender.setup.events.contains(&&*name)).unwrap_or(harness);
    let mut reply = if is_denied { (sender.deny)(message.clone()) } else { json!({ "systemMessage": message }) };
    // Cursor's names start in lower case. Codex would reject these members.
    if input.is_some_and(is_cursors) || name.starts_with(char::is_lowercase) {
        for member in ["user_message", "agent_message"] {
            reply[member] = json!(message);
        }
        if is_denied {
            reply["permission"] = json!("deny");
        }
    }
    out::say(&message);
    out::json(&reply);
}

/// For an event that is cut short, as one over the size limit is.
fn name_in_fragment(text: &str) -> String {
    let mut tokens = Tokens::new(text).skip_while(|token| token.text != r#""hook_event_name""#);
    tokens.nth(2).and_then(|token| as_text(token.text)).unwrap_or_default().into_owned()
}

fn only_reads(input: &Input) -> bool {
    input.tool_use().is_some_and(|call| {
        harness::ALL.iter().any(|harness| harness.tools.reads.contains(&&*call.tool))
            || Command::of_call(&call.tool, call.input, false).is_some_and(|command| command.is_harmless())
    })
}
