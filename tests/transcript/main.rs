//! `transcript.repair`, after a real crash.

mod formats;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Harness, Space};

fn call(id: &str, to: &str) -> Value {
    json!({ "tool": "send", "args": { "to": to }, "call_id": id })
}

fn tool_use(id: &str, to: &str) -> Value {
    json!({ "type": "tool_use", "id": id, "name": "send", "input": { "to": to } })
}

fn tool_result(id: &str) -> Value {
    json!({ "type": "tool_result", "tool_use_id": id, "content": "kept" })
}

fn assistant(calls: &[(&str, &str)]) -> Value {
    json!({ "role": "assistant", "content": calls.iter().map(|(id, to)| tool_use(id, to)).collect::<Vec<_>>() })
}

fn chat(calls: &[(&str, &str)]) -> Value {
    let call = |(id, to): &(&str, &str)| json!({ "id": id, "type": "function", "function": { "name": "send", "arguments": json!({ "to": to }).to_string() } });
    json!({ "role": "assistant", "content": null, "tool_calls": calls.iter().map(call).collect::<Vec<_>>() })
}

fn user(content: impl Into<Value>) -> Value {
    json!({ "role": "user", "content": content.into() })
}

/// A job that was killed after `work`.
fn crashed(work: impl FnOnce(&mut Harness)) -> Space {
    let space = Space::new();
    let mut harness = space.start(json!({}));
    work(&mut harness);
    harness.ask("run.end", json!({ "run_id": harness.run_id(), "status": "crashed" })).unwrap();
    space
}

/// `a` succeeded, `b` failed and `c` was cut off.
fn mixed() -> Space {
    crashed(|harness| {
        harness.succeed(&call("a", "ana"), json!({ "sent": 7, "api_key": "hunter2hunter2" }));
        harness.fail(&call("b", "bo"));
        harness.execute(&call("c", "cy"));
    })
}

const BATCH: [(&str, &str); 4] = [("a", "ana"), ("b", "bo"), ("c", "cy"), ("d", "di")];

/// Also checks that a second repair changes nothing.
#[track_caller]
fn repair(space: &Space, format: &str, messages: Value) -> Vec<Value> {
    let mut rpc = space.rpc();
    let mut once = |messages: &Value| {
        let params = json!({ "job": space.job, "format": format, "messages": messages });
        rpc.ask("transcript.repair", params).unwrap()["messages"].take()
    };
    let repaired = once(&messages);
    assert_eq!(once(&repaired), repaired);
    repaired.as_array().unwrap().clone()
}

#[track_caller]
fn assert_say(results: &[Value], member: &str, words: &[&str]) {
    assert_eq!(results.len(), words.len(), "{results:#?}");
    for (result, word) in results.iter().zip(words) {
        assert!(result[member].as_str().unwrap().contains(word), "no {word:?} in {result}");
    }
}

const OUTCOMES: [&str; 4] = [r#""sent":7"#, "failed at", "in doubt, check before repeating", "never started"];

#[test]
fn anthropic_results_open_the_next_user_message() {
    let repaired = repair(&mixed(), "anthropic", json!([user("go"), assistant(&BATCH), user("well?")]));
    assert_eq!(repaired[..2], [user("go"), assistant(&BATCH)]);
    let blocks = repaired[2]["content"].as_array().unwrap();
    assert_say(&blocks[..4], "content", &OUTCOMES);
    let flags: Vec<_> = blocks[..4].iter().map(|block| json!([block["tool_use_id"], block["is_error"]])).collect();
    assert_eq!(json!(flags), json!([["a", false], ["b", true], ["c", true], ["d", true]]));
    assert_eq!((repaired.len(), &blocks[4..]), (3, &[json!({ "type": "text", "text": "well?" })][..]));
    assert!(!blocks[0].to_string().contains("hunter2"));
}

#[test]
fn anthropic_gets_a_user_message_where_none_follows() {
    let later = json!({ "role": "assistant", "content": "so" });
    let repaired = repair(&mixed(), "anthropic", json!([assistant(&BATCH[..1]), later, assistant(&BATCH[2..3])]));
    let roles: Vec<_> = repaired.iter().map(|message| message["role"].as_str().unwrap()).collect();
    assert_eq!(roles, ["assistant", "user", "assistant", "assistant", "user"]);
    assert_say(repaired[4]["content"].as_array().unwrap(), "content", &["in doubt"]);
}

#[test]
fn openai_results_follow_their_calls_in_both_apis() {
    let space = mixed();
    let repaired = repair(&space, "openai", json!([chat(&BATCH), user("well?")]));
    assert_say(&repaired[1..5], "content", &OUTCOMES);
    assert_eq!((&repaired[1]["role"], &repaired[4]["tool_call_id"]), (&json!("tool"), &json!("d")));
    assert_eq!(repaired[5..], [user("well?")]);

    let item = |(id, to): (&str, &str)| json!({ "type": "function_call", "call_id": id, "name": "send", "arguments": json!({ "to": to }).to_string() });
    let repaired = repair(&space, "openai", json!(BATCH.map(item)));
    assert_say(&repaired[4..], "output", &OUTCOMES);
    assert_eq!(repaired[4]["type"], "function_call_output");
}

#[test]
fn a_result_that_exists_is_kept_and_moved_to_its_place() {
    let space = mixed();
    let messages = json!([assistant(&BATCH[..3]), user([tool_result("a")]), user("hm"), user([tool_result("b")])]);
    let repaired = repair(&space, "anthropic", messages);
    assert_say(repaired[1]["content"].as_array().unwrap(), "content", &["kept", "kept", "in doubt"]);
    assert_eq!(repaired[2..], [user("hm")]);

    let late = json!({ "role": "tool", "tool_call_id": "a", "content": "kept" });
    let repaired = repair(&space, "openai", json!([chat(&BATCH[..1]), user("hm"), late]));
    assert_eq!(repaired[1..], [late, user("hm")]);
}

#[test]
fn calls_that_share_one_id_get_their_own_outcomes() {
    let space = crashed(|harness| {
        harness.succeed(&call("0", "ana"), "first");
        harness.succeed(&call("0", "bo"), "for bo");
        harness.execute(&call("0", "ana"));
    });
    let batch = assistant(&[("0", "bo"), ("0", "ana"), ("0", "cy"), ("0", "ana")]);
    let repaired = repair(&space, "anthropic", json!([assistant(&[("0", "ana")]), user([tool_result("0")]), batch]));
    let expected = ["for bo", "in doubt", "never started", "never started"];
    assert_say(repaired[3]["content"].as_array().unwrap(), "content", &expected);
    // With its start compacted away, the one call left is the latest.
    assert_say(&repair(&space, "openai", json!([chat(&[("0", "ana")])]))[1..], "content", &["in doubt"]);
}

#[test]
fn a_call_recorded_without_its_id_is_known_by_its_arguments() {
    let space = crashed(|harness| {
        harness.succeed(&json!({ "tool": "send", "args": { "to": "ana", "cc": null } }), "sent");
        let rules = json!([{ "tool": "send", "secret_fields": ["to"] }]);
        harness.execute(&support::merged(call("s", "secret"), json!({ "rules": rules })));
    });
    let repaired = repair(&space, "openai", json!([chat(&[("x", "ana"), ("y", "bo"), ("s", "secret")])]));
    assert_say(&repaired[1..], "content", &["sent", "never started", "in doubt"]);
}

#[test]
fn untouched_messages_keep_their_exact_text() {
    let space = mixed();
    let odd = r#"{"z": 1.50, "role": "user", "content": "\ud83d", "n": 123456789012345678901234567890}"#;
    let params = format!(r#"{{"job":"{}","format":"openai","messages":[{odd},{}]}}"#, space.job, chat(&BATCH));
    let answer = space.rpc().ask_raw("transcript.repair", &params);
    assert!(answer.contains(odd) && answer.contains("never started"), "{answer}");
}

#[test]
fn bad_input_is_refused_by_name() {
    let space = mixed();
    let no_id = json!({ "role": "assistant", "content": [{ "type": "tool_use", "name": "send" }] });
    for (job, format, messages, words) in [
        (&*space.job, "anthropic", json!([user("go"), 7]), "`messages[1]` is not a message"),
        (&space.job, "anthropic", json!([no_id]), "without an id"),
        (&space.job, "anthropic", json!([chat(&BATCH)]), "not in the format `anthropic`"),
        (&space.job, "cohere", json!([]), "unknown variant `cohere`"),
        ("misspelt", "openai", json!([chat(&BATCH)]), "has no job misspelt"),
    ] {
        let params = json!({ "job": job, "format": format, "messages": messages });
        let answer = space.rpc().ask_raw("transcript.repair", &params.to_string());
        assert!(answer.contains("\"error\"") && answer.contains(words), "{answer}");
    }
}
