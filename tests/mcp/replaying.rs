//! A replay must satisfy the client, and show the model what it is.

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::{Space, merged};

fn typed() -> Value {
    merged(said("{\"id\":\"m1\"}"), json!({ "structuredContent": { "id": "m1" } }))
}

fn after_a_crash(space: &Space, tool: &str, result: Value) -> Rig {
    let mut rig = Rig::new(space);
    rig.executes(params(tool), result);
    rig.crash();
    Rig::new(space)
}

#[test]
fn a_forgotten_write_is_replayed_once() {
    let space = Space::new();
    let mut rig = after_a_crash(&space, "send", said("message 1"));
    let replay = rig.answered(stateless(params("send")));
    assert!(text(&replay).starts_with("replay: this call succeeded at"), "{replay}");
    assert_eq!(replay["content"][1], said("message 1")["content"][0]);
    assert_eq!((&replay["resultType"], &replay["isError"]), (&json!("complete"), &Value::Null));
    rig.executes(params("send"), said("message 2"));
}

#[test]
fn a_forgotten_write_draws_one_warning_and_going_ahead_is_a_decision() {
    let space = Space::new();
    let mut rig = after_a_crash(&space, "send", said("message 1"));
    let to = |name: &str| json!({ "name": "send", "arguments": { "to": name } });
    let warning = rig.answered(to("Ana"));
    assert!(warning["isError"] == true && text(&warning).contains("message 1"), "{warning}");
    rig.executes(to("Ana"), said("message 2"));
    rig.executes(to("bo"), said("message 3"));
    let decisions = space.json(&["status", &space.job])["decisions"].take();
    assert_eq!((&decisions[0]["action"], &decisions[0]["decider"]), (&json!("proceed"), &json!("model")));
}

#[test]
fn structured_content_says_that_it_is_a_replay_where_its_schema_allows() {
    let space = Space::new();
    let replay = after_a_crash(&space, "open", typed()).answered(params("open"));
    assert_eq!((&replay["structuredContent"]["id"], &replay["isError"]), (&json!("m1"), &Value::Null));
    assert!(replay["structuredContent"]["ledger_replay"].as_str().unwrap().starts_with("replay:"));
}

#[test]
fn under_a_closed_schema_the_note_goes_where_that_client_shows_it() {
    for (client, shows_text) in [("gemini-cli-mcp-client", true), ("claude-code", false), ("codex-mcp-client", false)] {
        let space = Space::new();
        let mut rig = after_a_crash(&space, "closed", typed());
        rig.exchange("initialize", json!({ "clientInfo": { "name": client } }), json!({}));
        let replay = rig.answered(params("closed"));
        assert!(text(&replay).starts_with("replay:") && text(&replay).contains("m1"), "{replay}");
        assert_eq!(replay["structuredContent"], if shows_text { json!({ "id": "m1" }) } else { Value::Null });
        assert_eq!(replay["isError"] == true, !shows_text);
    }
}

#[test]
fn an_adopted_result_is_structured_only_if_it_fits_the_schema() {
    for (adopted, fits) in
        [(json!({ "id": "m1" }), true), (json!({ "id": 1 }), false), (said("m1"), false), (Value::Null, false)]
    {
        let space = Space::new();
        let mut rig = Rig::new(&space);
        rig.start(1, params("closed"));
        rig.crash();
        let mut rig = Rig::new(&space);
        rig.resolve(&space.calls(None)[0], "adopt", json!({ "result": adopted }));
        let replay = rig.answered(params("closed"));
        assert!(text(&replay).contains("this call succeeded"), "{replay}");
        assert_eq!(replay["structuredContent"], if fits { adopted } else { Value::Null });
        assert_eq!(replay["isError"] == true, !fits);
    }
}

/// A write that takes longer than some clients wait, and a pause such as theirs before a retry.
fn slowly(rig: &mut Rig, millis: u64) {
    let request = rig.start(1, params("send"));
    std::thread::sleep(std::time::Duration::from_millis(millis));
    rig.server.reply(&request, said("message 1"));
    rig.client.result(1);
    std::thread::sleep(std::time::Duration::from_millis(200));
}

#[test]
fn a_retry_after_a_timeout_that_was_never_announced_gets_the_receipt() {
    let space = Space::sqlite();
    let mut rig = Rig::with(&space, &[]);
    slowly(&mut rig, 2500);
    rig.quiet();
    let answer = rig.answered(params("send"));
    assert!(answer["isError"] == true && text(&answer).contains("message 1"), "{answer}");
    // It insists, and so shows that it waits this long.
    slowly(&mut rig, 1100);
    rig.executes(params("send"), said("message 3"));
}

#[test]
fn a_slow_write_is_repeated_at_once_if_its_client_went_on_or_would_have_cancelled() {
    let space = Space::sqlite();
    let mut rig = Rig::with(&space, &[]);
    slowly(&mut rig, 1100);
    rig.executes(params("look"), said("seen"));
    slowly(&mut rig, 1100);
    rig.exchange("initialize", json!({ "clientInfo": { "name": "claude-code" } }), json!({}));
    rig.executes(params("send"), said("message 3"));
}
