//! Signs that a request may have arrived though its answer did not.
//!
//! They can only add doubt. An error that shows none of them still proves nothing.

use crate::json::tokens::{Tokens, as_text};
use crate::model::Observed;
use crate::policy::shell::{Command, base_name};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sign {
    /// A timeout or a lost connection, by an error's class or code.
    NoAnswer,
    /// A server's or a gateway's error, or an exit code that may stand for one.
    Code,
    /// Only the error's text suggests it.
    Wording,
}

/// Parts of class names, in lower case.
const NO_ANSWER_CLASSES: [&str; 25] = [
    "timeout",
    "timedout",
    "deadline",
    "cancel",
    "aborterror",
    "disconnect",
    "connectionreset",
    "connectionaborted",
    "connectionclosed",
    "connectionlost",
    "econnreset",
    "brokenpipe",
    "brokenresource",
    "brokenprocesspool",
    "incompleteread",
    "badstatusline",
    "chunkedencoding",
    "protocolerror",
    "clientpayloaderror",
    "eoferror",
    "unexpectedeof",
    "sslzeroreturn",
    "endofstream",
    "decodingerror",
    "readerror",
];
/// These mean a lost connection, unless another class shows that it was never made.
const CONNECTION_CLASSES: [&str; 5] =
    ["connectionerror", "connectionfailure", "networkerror", "clientoserror", "sslerror"];
/// Some libraries derive these from their timeout. They prove nothing, since an SDK may have tried before.
const NEVER_CONNECTED_CLASSES: [&str; 5] =
    ["connectionrefused", "econnrefused", "gaierror", "newconnectionerror", "sslcertverification"];
/// How MCP's SDKs report a closed connection, a timeout and a cancellation.
const NO_ANSWER_RPC_CODES: [i64; 3] = [-32000, -32001, -32800];

const PHRASES: [&str; 36] = [
    "timed out",
    "timeouterror",
    "timeout exceeded",
    "request timeout",
    "read timeout",
    "i/o timeout",
    "etimedout",
    "deadline exceeded",
    "deadline_exceeded",
    "connection reset",
    "connectionreset",
    "econnreset",
    "connection closed",
    "connection was closed",
    "connection aborted",
    "connection lost",
    "lost connection",
    "closed the connection",
    "closed connection",
    "other side closed",
    "transport closed",
    "socket closed",
    "socket hang up",
    "fetch failed",
    "hung up unexpectedly",
    "unexpected eof",
    "unexpected disconnect",
    "empty reply",
    "incompleteread",
    "transfer closed",
    "has gone away",
    "broken pipe",
    "internal server error",
    "bad gateway",
    "service unavailable",
    "gateway time",
];
/// A command in which an SDK was refused may have been answered by a server that then died, and tried again.
const SDK_REFUSALS: [&str; 2] = ["connectionrefusederror", "econnrefused"];
/// The words after which three digits are an HTTP status.
const STATUS_WORDS: [&str; 7] = ["http", "status", "code", "error", "returned", "response", "responded"];

/// curl's timeout, empty reply, and failures to send and receive. Scripts pass them on, and little else uses them.
const CURL_LOST_CODES: [i64; 4] = [28, 52, 55, 56];
/// The codes by which a program reports a transfer that broke off.
const BROKEN_TRANSFER_CODES: [(&[&str], &[i64]); 3] =
    [(&["curl"], &[8, 16, 18, 23, 47, 61, 63, 92, 95]), (&["wget"], &[3, 4, 7]), (&["ssh", "scp", "sftp"], &[255])];
/// The codes by which a program reports any HTTP error. Only its stderr tells a refusal from a server's fault.
const HTTP_ERROR_CODES: [(&str, i64); 2] = [("curl", 22), ("wget", 8)];
const CURL_CANNOT_CONNECT: i64 = 7;

/// How much of an error's text is looked at.
const TEXT_BYTES: usize = 8192;
/// The end of stderr is so many lines, with the indented ones that follow them, as in a stack trace.
const STDERR_LINES: usize = 6;

/// How `timeout` reports its end, and a shell or a library death by a signal.
pub fn is_stop_code(code: i64) -> bool {
    code < 0 || code == 124 || (129..160).contains(&code)
}

/// git exits with 129, which otherwise means SIGHUP, when it does not understand its options.
pub fn is_usage_error(seen: &Observed, command: Option<&Command>) -> bool {
    let by_code_alone = seen.exit_code == Some(129) && seen.signal.is_none() && !seen.cancelled;
    by_code_alone && runs(command, "git") && seen.text.contains("usage: git")
}

pub fn sign(seen: &Observed, command: Option<&Command>, args: &str) -> Option<Sign> {
    if seen.unanswered
        || by_class(seen.classes.iter().chain(&seen.context_classes))
        || seen.rpc_code.is_some_and(|code| NO_ANSWER_RPC_CODES.contains(&code))
    {
        return Some(Sign::NoAnswer);
    }
    let is_stderr = (seen.exit_code.is_some() || seen.exit_unknown) && seen.classes.is_empty();
    let own_text = if is_stderr { after_tests(end_of(&seen.text)) } else { start_of(&seen.text) };
    let text = without_echoes(&format!("{own_text}\n{}", start_of(&seen.context_text)), command, args);
    if seen.http_status.is_some_and(is_inconclusive_status)
        || seen.exit_code.is_some_and(|code| by_exit_code(code, command, &text))
    {
        return Some(Sign::Code);
    }
    let refusals = if is_stderr { &SDK_REFUSALS[..] } else { &[] };
    let worded = PHRASES.iter().chain(refusals).any(|phrase| text.contains(phrase));
    (worded || statuses_in(&text).any(is_inconclusive_status)).then_some(Sign::Wording)
}

fn is_inconclusive_status(status: i64) -> bool {
    matches!(status, 408 | 499..600)
}

fn by_class<'a>(classes: impl Iterator<Item = &'a String>) -> bool {
    let names: Vec<String> = classes.map(|name| name.to_lowercase()).collect();
    let has = |name: &str, parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let never_connected = names.iter().any(|name| has(name, &NEVER_CONNECTED_CLASSES));
    names.iter().any(|name| match never_connected {
        true => has(name, &NO_ANSWER_CLASSES) && !matches!(&**name, "timeouterror" | "connecttimeouterror"),
        false => has(name, &NO_ANSWER_CLASSES) || has(name, &CONNECTION_CLASSES),
    })
}

fn words(command: Option<&Command>) -> impl Iterator<Item = &str> {
    command.into_iter().flat_map(|command| &command.parts).flat_map(|part| &part.words).map(String::as_str)
}

/// Any word counts, so that a program is found behind `sudo`, `xargs` and their like.
fn runs(command: Option<&Command>, program: &str) -> bool {
    words(command).any(|word| base_name(word) == program)
}

fn by_exit_code(code: i64, command: Option<&Command>, stderr: &str) -> bool {
    let runs = |program: &str| runs(command, program);
    let shows_refusal = || statuses_in(stderr).any(|status| (400..500).contains(&status));
    CURL_LOST_CODES.contains(&code)
        || BROKEN_TRANSFER_CODES
            .iter()
            .any(|(names, codes)| codes.contains(&code) && names.iter().any(|name| runs(name)))
        || HTTP_ERROR_CODES.iter().any(|&(name, own)| code == own && runs(name) && !shows_refusal())
        || code == CURL_CANNOT_CONNECT && runs("curl") && words(command).any(|word| word.starts_with("--retry"))
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}

fn end_of(stderr: &str) -> &str {
    let stderr = &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(TEXT_BYTES))..];
    let starts_line = |&(end, _): &(usize, &str)| stderr[end + 1..].starts_with(|first: char| !first.is_whitespace());
    stderr.rmatch_indices('\n').filter(starts_line).nth(STDERR_LINES - 1).map_or(stderr, |(end, _)| &stderr[end..])
}

/// What a test runner printed up to its summary is about its tests, and not about a request of the command's.
fn after_tests(output: &str) -> &str {
    let later_lines = output.split_inclusive('\n').rev().take_while(|line| !is_test_summary(line));
    &output[output.len() - later_lines.map(str::len).sum::<usize>()..]
}

/// Only a runner's exact words, since any batch may end in "1 failed".
fn is_test_summary(line: &str) -> bool {
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    let is_time = |word: &str| word.strip_suffix('s').is_some_and(|time| time.contains('.') && is_number(time));
    let is_pytest = || line.starts_with("==") || line.contains(" passed") || line.contains(" skipped");
    match line.split_whitespace().filter(|word| !word.starts_with('=')).collect::<Vec<_>>()[..] {
        // Cargo, unittest, Jest and Vitest, RSpec, Go, pytest.
        ["test", "result:", ..] => true,
        ["Ran", count, "test" | "tests", "in", _] => is_number(count),
        ["Tests:" | "Tests", count, "failed" | "failed,", ..] => is_number(count),
        [count, "example," | "examples,", _, "failure" | "failures" | "failures,", ..] => is_number(count),
        ["FAIL", _, time] => line.starts_with("FAIL\t") && is_time(time),
        [count, "failed" | "failed,", .., "in", time] => is_number(count) && is_time(time) && is_pytest(),
        _ => false,
    }
}

/// The text in lower case, without what it merely repeats of the call's arguments.
fn without_echoes(text: &str, command: Option<&Command>, args: &str) -> String {
    let strings = Tokens::new(args).filter_map(|token| as_text(token.text)).map(|value| value.to_lowercase());
    let mut values: Vec<String> = strings.chain(words(command).map(str::to_lowercase)).collect();
    values.retain(|value| {
        PHRASES.iter().chain(&SDK_REFUSALS).any(|phrase| value.contains(phrase)) || statuses_in(value).next().is_some()
    });
    let mut text = text.to_lowercase();
    for line in
        values.iter().flat_map(|value| value.lines()).map(str::trim).filter(|line| line.contains(' ') || line.len() > 8)
    {
        text = text.replace(line, " ");
    }
    let is_own = |line: &&str| !values.iter().any(|value| value.contains(line.trim()));
    text.lines().filter(is_own).collect::<Vec<_>>().join("\n")
}

/// The three-digit numbers that follow a word such as "HTTP" or "status".
fn statuses_in(text: &str) -> impl Iterator<Item = i64> {
    let words = text.split(|c: char| c.is_whitespace() || ":=(),\"'".contains(c)).filter(|word| !word.is_empty());
    let announces = |word: &str| word.starts_with("http/") || STATUS_WORDS.iter().any(|known| word.ends_with(known));
    let pairs = words.clone().zip(words.skip(1).map(|word| word.trim_end_matches('.')));
    pairs
        .filter(move |(word, number)| number.len() == 3 && announces(word))
        .filter_map(|(_, number)| number.parse().ok())
}
