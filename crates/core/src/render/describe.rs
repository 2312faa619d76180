//! A call and its outcome in a few words.

use super::abridge::abridge;
use super::mask;
use super::text::{code, listed, one_line};
use crate::json::tokens::{as_text, elements, member};
use crate::model::{CallView, CommandResult, Key, Stream};
use crate::{Json, policy};

/// A value as text: JSON, or the note that stands for one that was cut.
fn shown(value: &Json, call: &CallView) -> String {
    let note = as_text(value.text()).filter(|text| call.cut && text.ends_with(']'));
    note.map_or_else(|| value.text().to_owned(), Into::into)
}

/// The command line of a `ledger exec`.
pub fn command(call: &CallView) -> Option<String> {
    let argv = elements(member(call.args.text(), "argv").filter(|_| call.exec)?)?;
    let line = policy::shell::join(&argv.filter_map(as_text).collect::<Vec<_>>());
    let folder = member(call.args.text(), "cwd").and_then(as_text).filter(|folder| folder != ".");
    Some(folder.map_or(line.clone(), |folder| format!("{line} (in {folder})")))
}

pub fn arguments(call: &CallView) -> String {
    command(call).unwrap_or_else(|| shown(&call.args, call))
}

/// The command line, or the tool with its arguments.
pub fn call(call: &CallView, max_chars: usize) -> String {
    one_line(&command(call).unwrap_or_else(|| format!("{} {}", call.tool, shown(&call.args, call))), max_chars)
}

/// What it gave back, if anything.
pub fn outcome(call: &CallView, max_chars: usize) -> Option<String> {
    let printed = call.result.as_ref().filter(|_| call.exec).and_then(|result| result.read::<CommandResult>().ok());
    let text = match printed {
        Some(printed) => {
            let ending = printed.exit_code.map_or("no exit code".to_owned(), |code| format!("exit {code}"));
            let streams = if printed.exit_code == Some(0) {
                [printed.stdout, printed.stderr]
            } else {
                [printed.stderr, printed.stdout]
            };
            streams
                .into_iter()
                .map(start_of)
                .find(|text| !text.is_empty())
                .map_or(ending.clone(), |text| format!("{ending}: {text}"))
        }
        None => {
            let value = shown(call.error.as_ref().or(call.result.as_ref())?, call);
            // The marks of what was left out need some room of their own.
            if value.starts_with(['{', '[']) && value.chars().count() > max_chars && Json::parse(&*value).is_ok() {
                abridge(&value, max_chars.saturating_sub(12))
            } else {
                value
            }
        }
    };
    // The size of a cut value stands at its end, and is worth more than a few more characters.
    Some(match text.rsplit_once("… [cut").filter(|_| call.cut) {
        Some((start, size)) => {
            format!("{} [cut{}", one_line(&format!("{start}…"), max_chars.saturating_sub(30)), one_line(size, 30))
        }
        None => one_line(&text, max_chars),
    })
}

fn start_of(stream: Stream) -> String {
    match stream {
        Stream::Text(text) => text.trim().to_owned(),
        Stream::Binary { base64 } => format!("{} bytes of binary output", base64.0.len()),
        Stream::Large { start, bytes, .. } => format!("{bytes} bytes, starting {}", start.trim()),
    }
}

/// `hold` is the detail of its `call.hold` event.
pub fn approval_reason(hold: &str, resembles: Option<(Key, &[String])>) -> Option<String> {
    if let Some((key, fields)) = resembles {
        return Some(format!(
            "it may be call {} in new words; they differ in {}",
            key.short(),
            code(&listed(fields), 200)
        ));
    }
    let quoted = |name| Some(code(&mask::text(&as_text(member(hold, name)?)?), 200));
    let condition = quoted("condition").map(|condition| format!(" ({condition})"));
    Some(format!("the rule for {} asks for it{}", quoted("rule")?, condition.unwrap_or_default()))
}

pub fn status(call: &CallView) -> String {
    if call.unproven { format!("{} (may have acted)", call.status) } else { call.status.to_string() }
}
