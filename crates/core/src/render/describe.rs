//! A call and its outcome in a few words.

use super::abridge::abridge;
use super::mask;
use super::text::{code, listed, one_line};
use crate::json::tokens::{as_text, elements, member};
use crate::model::{CallView, CommandResult, Decision, DoubtCause, Key, Stream};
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

/// What is known of a call that is in doubt, or that failed without proof.
pub fn known(call: &CallView) -> String {
    let result = call.result.as_ref().filter(|_| call.exec);
    let exit_code = result.and_then(|result| member(result.text(), "exit_code")?.parse::<i64>().ok());
    let what = match (if call.unproven { DoubtCause::Unproven } else { call.doubt.unwrap_or_default() }, exit_code) {
        (DoubtCause::UnusableReceipt, _) => {
            return "It succeeded, but its receipt lacks a required field or is damaged. Running it again would repeat it.".to_owned();
        }
        (DoubtCause::ErasedReceipt, _) => {
            return "It succeeded, but its receipt was erased. Running it again would repeat it.".to_owned();
        }
        (DoubtCause::Stopped, _) => "was stopped before its end".to_owned(),
        (_, Some(code)) => format!("exited with code {code}, perhaps after doing some or all of its work"),
        (DoubtCause::Unproven, _) => "failed with an error that proves nothing".to_owned(),
        (DoubtCause::Inconclusive, _) => "ended without a clear answer".to_owned(),
        (DoubtCause::CutOff, _) => "was cut off".to_owned(),
    };
    format!("It {what}, so it may or may not have happened.")
}

/// Whether a call in doubt is known to have succeeded, and lacks only a receipt.
pub fn lacks_only_receipt(call: &CallView) -> bool {
    matches!(call.doubt, Some(DoubtCause::UnusableReceipt | DoubtCause::ErasedReceipt))
}

/// Who decided what, when and why.
pub fn decision(decision: &Decision) -> String {
    let (who, at) = (one_line(&decision.decided_by, 200), decision.decided_at.brief());
    format!("{who} decided `{}` at {at}, with the reason {}", decision.action, code(&decision.reason, 1000))
}

pub fn status(call: &CallView) -> String {
    if call.unproven { format!("{} (may have acted)", call.status) } else { call.status.to_string() }
}
