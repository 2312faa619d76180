//! The same crash in every format. The `repair` suite gives these fixtures' repairs to the SDKs' own types.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;
use tool_ledger::Json;

use super::{call, crashed, mixed, repair};
use crate::support::{Space, merged};

const FORMATS: [&str; 6] = ["ai-sdk", "anthropic", "bedrock", "gemini", "langchain", "openai"];

#[derive(serde::Deserialize)]
struct Transcript {
    #[serde(default)]
    format: String,
    messages: Vec<Json>,
}

/// Each has the calls `k` and `a` to `e`, a result for `k`, a stray result, and mostly a second one for `k`.
fn fixtures() -> Vec<(String, Transcript)> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transcript/fixtures")).unwrap();
    let read = |path: std::path::PathBuf| {
        let transcript: Transcript = serde_json::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        (path.file_stem().unwrap().display().to_string(), transcript)
    };
    let fixtures: Vec<_> = folder.map(|entry| read(entry.unwrap().path())).collect();
    assert_eq!(fixtures.iter().map(|(_, fixture)| &*fixture.format).collect::<BTreeSet<_>>(), FORMATS.into());
    fixtures
}

fn ask(space: &Space, format: &str, messages: &[&str]) -> String {
    let params = format!(r#"{{"job":"{}","format":"{format}","messages":[{}]}}"#, space.job, messages.join(","));
    space.rpc().ask_raw("transcript.repair", &params)
}

impl Transcript {
    fn texts(&self) -> Vec<&str> {
        self.messages.iter().map(Json::text).collect()
    }
}

#[test]
fn every_format_gets_each_outcome_once_and_in_order() {
    let space = crashed(|harness| {
        harness.succeed(&call("a", "ana"), "receipt 7");
        harness.fail(&call("b", "bo"));
        let held = harness.begin(&merged(call("e", "eve"), json!({ "rules": [{ "tool": "send", "approval": true }] })));
        harness.resolve(&held, "deny", json!({ "reason": "not her" })).unwrap();
        harness.execute(&call("c", "cy"));
    });
    for (name, fixture) in fixtures() {
        let text = json!(repair(&space, &fixture.format, json!(fixture.messages))).to_string();
        let is_built_in = ["shell", "patch", "computer"].iter().any(|tool| name.ends_with(tool));
        let unrecorded = if is_built_in { "no result and no record" } else { "never started" };
        let words =
            ["\"kept\"", "receipt 7", "failed at", "Check, then", unrecorded, "a person refused", "not her", "well?"];
        for word in words {
            assert_eq!(text.matches(word).count(), 1, "{name}: {word} in {text}");
        }
        assert!(words.map(|word| text.find(word)).is_sorted(), "{name}: {text}");
        assert!(!text.contains("stray") && !text.contains("doubled"), "{name}: {text}");
    }
}

#[test]
fn every_format_keeps_the_exact_text_of_what_it_does_not_change() {
    let space = mixed();
    for (name, fixture) in fixtures() {
        let answer = ask(&space, &fixture.format, &fixture.texts());
        for message in fixture.texts().into_iter().filter(|text| !text.contains("stray") && !text.contains("doubled")) {
            assert!(answer.contains(message), "{name}: no {message} in {answer}");
        }
        // The fixtures have a space after each colon, which a rewritten part would lose.
        assert!(answer.contains(r#": "kept""#), "{name}: {answer}");
    }
}

#[test]
fn a_transcript_in_another_format_is_refused() {
    let space = mixed();
    for (name, fixture) in fixtures() {
        for format in FORMATS.into_iter().filter(|&format| format != fixture.format) {
            let answer = ask(&space, format, &fixture.texts());
            assert!(answer.contains(&format!("is not in the format `{format}`: it")), "{name}: {answer}");
            assert!(answer.contains(&format!("look like the format `{}`", fixture.format)), "{name}: {answer}");
        }
    }
}

#[test]
fn text_alone_is_valid_in_every_format_that_writes_it_so() {
    let space = mixed();
    let text = |role| json!({ "role": role, "content": "hi" });
    let blocks = json!({ "role": "assistant", "content": [{ "type": "text", "text": "hi" }] });
    let shared = json!([text("system"), text("user"), blocks]);
    for (format, messages) in [
        ("anthropic", &shared),
        ("openai", &shared),
        ("ai-sdk", &shared),
        ("langchain", &shared),
        ("langchain", &json!([{ "type": "human", "content": "hi" }, { "type": "ai", "data": { "content": "hi" } }])),
        ("bedrock", &json!([{ "role": "user", "content": [{ "text": "hi" }] }])),
        ("gemini", &json!([{ "role": "model", "parts": [{ "text": "hi" }] }])),
        ("gemini", &json!([])),
    ] {
        assert_eq!(&json!(repair(&space, format, messages.clone())), messages, "{format}");
    }
}

/// Quadratic work would take 64 times as long for 8 times the messages.
#[test]
fn time_is_linear_up_to_20_000_messages() {
    let space = mixed();
    let turn = |number: usize| {
        let call = |to| json!({ "functionCall": { "name": "send", "args": { "to": to } } });
        let result = json!({ "functionResponse": { "name": "send", "response": {} } });
        [
            json!({ "role": "model", "parts": [call(number), call(0)] }).to_string(),
            json!({ "role": "user", "parts": [result] }).to_string(),
        ]
    };
    let time = |messages: usize| -> Duration {
        let texts: Vec<String> = (0..messages / 2).flat_map(turn).collect();
        let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
        let began = Instant::now();
        assert_eq!(ask(&space, "gemini", &texts).matches("never started").count(), messages / 2);
        began.elapsed()
    };
    // A busy machine can slow one round, but hardly three.
    assert!((0..3).any(|_| time(20_000) < time(2_500) * 20));
}
