//! The body of a notice: members for a program, and a `text` that Slack shows as it is.

use serde::Serialize;

use super::describe;
use super::text::one_line;
use crate::Json;
use crate::model::*;
use crate::rules::reconcile;

/// Invisible, and enough to keep a chat from seeing a link or a mention.
const JOINER: char = '\u{2060}';

#[derive(Serialize)]
struct Body<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    timestamp: Time,
    text: String,
    /// Slack would otherwise fetch the page.
    unfurl_links: bool,
    data: Data<'a>,
}

#[derive(Serialize)]
struct Data<'a> {
    job: &'a str,
    labels: &'a Labels,
    run_id: &'a str,
    turn: Option<&'a str>,
    link: Option<String>,
    #[serde(flatten)]
    subject: Subject<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Subject<'a> {
    Hold {
        idempotency_key: Key,
        tool: &'a str,
        args: &'a Json,
        cut: bool,
        status: CallStatus,
        reason: &'static str,
        explanation: Option<String>,
        expires_at: Option<Time>,
        last_event: Option<EventNo>,
    },
    Run {
        status: RunStatus,
        failure: Option<&'a Failure>,
        summary: Option<&'a str>,
        counts: Counts,
    },
}

/// `page` is the address of the service's page, if there is one.
pub fn body(notice: &Notice, page: Option<&str>) -> Json {
    let run = &notice.run;
    let (mut text, subject, view) = match &notice.call {
        Some(call) => (hold_text(notice, call), hold(notice, call), format!("call?key={}", call.idempotency_key)),
        None => {
            let (failure, summary) = (run.failure.as_ref(), run.summary.as_deref());
            let subject = Subject::Run { status: run.status, failure, summary, counts: notice.counts };
            (run_text(notice), subject, format!("job?job={}", percent_encoded(&run.job)))
        }
    };
    let link = page.map(|page| format!("{}/#/{view}", page.trim_end_matches('/')));
    if let Some(link) = &link {
        text += &format!("\n<{}|Open it in the ledger>", link.replace('&', "&amp;"));
    }
    let kind = match notice.kind {
        NoticeKind::Hold => "call.hold",
        NoticeKind::Crash => "run.crash",
        NoticeKind::Failure | NoticeKind::End => "run.end",
    };
    let data =
        Data { job: &run.job, labels: &notice.labels, run_id: &run.run_id, turn: run.turn.as_deref(), link, subject };
    Json::plain(&Body { kind, timestamp: notice.at, text, unfurl_links: false, data })
}

fn hold<'a>(notice: &Notice, call: &'a CallView) -> Subject<'a> {
    Subject::Hold {
        idempotency_key: call.idempotency_key,
        tool: &call.tool,
        args: &call.args,
        cut: call.cut,
        status: call.status,
        reason: match call.status {
            _ if notice.last_event.is_none() => "decided",
            CallStatus::InDoubt => "in_doubt",
            _ if call.diverged_from.is_some() => "diverged",
            _ => "approval",
        },
        explanation: explanation(call),
        expires_at: call.expires_at,
        last_event: notice.last_event,
    }
}

fn explanation(call: &CallView) -> Option<String> {
    let decided = call.decision.as_ref().map(|decision| decision.reason.clone());
    call.approval_reason.clone().or(decided).or(call.doubt.map(|doubt| reconcile::cause(doubt).to_owned()))
}

fn hold_text(notice: &Notice, call: &CallView) -> String {
    let (job, key) = (quoted(&call.job, 200), call.idempotency_key.short());
    let mut text = match call.status {
        _ if notice.last_event.is_none() => format!("Job {job} was held by call {key}, which has been decided since:"),
        _ if describe::lacks_only_receipt(call) => {
            format!("Job {job} is held: call {key} succeeded, but its receipt cannot be used.")
        }
        CallStatus::InDoubt => format!("Job {job} is held: nobody knows whether call {key} happened."),
        _ => format!("Job {job} is held: call {key} needs approval."),
    };
    text += &format!("\n{}", quoted(&describe::call(call, 1000), 1000));
    if let Some(why) = explanation(call) {
        text += &format!("\nWhy: {}", quoted(&why.replace('`', ""), 400));
    }
    if let Some(expires_at) = call.expires_at {
        text += &format!("\nWithout an answer, it is denied at {}.", expires_at.brief());
    }
    text
}

fn run_text(notice: &Notice) -> String {
    let run = &notice.run;
    let how = match run.status {
        _ if notice.kind == NoticeKind::Crash => "crashed",
        RunStatus::Succeeded => "succeeded",
        RunStatus::Failed => "failed",
        _ => "was interrupted",
    };
    let why = run.failure.as_ref().map(|failure| &failure.message).or(run.summary.as_ref());
    let why = why.map_or(".".to_owned(), |why| format!(": {}", quoted(why, 400)));
    format!("Job {} {how}{why}\nIts calls now: {}.", quoted(&run.job, 200), notice.counts)
}

/// A caller's text as Slack's inline code, which it cannot close, and in which nothing is a link or a mention.
fn quoted(text: &str, max_chars: usize) -> String {
    let text = one_line(text, max_chars);
    let (mut safe, mut letters) = (String::from("`"), text.chars().peekable());
    while let Some(letter) = letters.next() {
        match letter {
            '&' => safe += "&amp;",
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '`' => safe.push('\''),
            _ => safe.push(letter),
        }
        match (letter, letters.peek()) {
            ('@' | '#', Some(_)) | (':', Some('/')) | (']', Some('(')) => safe.push(JOINER),
            ('.', Some(next)) if next.is_alphabetic() => safe.push(JOINER),
            _ => {}
        }
    }
    safe + "`"
}

fn percent_encoded(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    text.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_text_makes_no_link_or_mention() {
        let text = quoted("` <!channel> <https://a.example|ok> @here #ops\n*b* 1.5", 200);
        assert_eq!(
            text.replace(JOINER, "~"),
            r"`' &lt;!channel&gt; &lt;https:~//a.~example|ok&gt; @~here #~ops\n*b* 1.5`"
        );
        assert_eq!(percent_encoded("a&b|é>"), "a%26b%7C%C3%A9%3E");
    }
}
