//! Errors: the proxy reports what it saw, and the ledger judges it.

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::outcomes::{Case, cases};
use crate::support::{Space, merged};

const MAY_HAVE_ACTED: &str = "may have taken effect";

fn failure(text: &str) -> Value {
    merged(said(text), json!({ "isError": true }))
}

/// The member of a response, or of a task's state, that carries the case's error.
fn error_member(case: &Case) -> Value {
    let text = case.observed["text"].as_str().unwrap();
    match case.observed.get("rpc_code") {
        Some(code) => json!({ "error": { "code": code, "message": text } }),
        None => json!({ "result": failure(text) }),
    }
}

fn task(case: &Case, status: &str) -> Value {
    json!({ "taskId": case.tool, "status": status })
}

/// `play` makes the case's call, and returns what the client is told, if it is told anything.
fn run_table(members: &[&str], play: impl Fn(&mut Rig, &Case) -> Option<Value>) {
    let (space, cases) = (Space::new(), cases(members));
    space.write(
        "ledger.toml",
        cases.iter().map(|case| case.rule(&format!("tool = '{}'", case.tool))).collect::<String>(),
    );
    let listed =
        |case: &Case| json!({ "name": case.tool, "annotations": { "openWorldHint": case.observed["local"] != true } });
    let mut rig = Rig::bare(&space, &["--job", &space.job]);
    rig.exchange("tools/list", json!({}), json!({ "tools": cases.iter().map(listed).collect::<Value>() }));
    for case in &cases {
        if let Some(told) = play(&mut rig, case) {
            assert_eq!(told.to_string().contains(MAY_HAVE_ACTED), case.expected != "failed", "{}: {told}", case.name);
        }
    }
    let calls = space.calls(None);
    assert_eq!(calls.len(), cases.len());
    for (case, call) in cases.iter().zip(&calls) {
        case.check(call);
    }
}

#[test]
fn the_table_of_outcomes_holds_for_direct_results() {
    let next_id = std::cell::Cell::new(1);
    run_table(&["cancelled", "rpc_code", "text", "local"], |rig, case| {
        // A cancelled request keeps its id.
        let id = next_id.replace(next_id.get() + 1);
        rig.start(id, params(&case.tool));
        if case.observed["cancelled"] == true {
            rig.cancel(id);
            rig.quiet();
            return None;
        }
        rig.server.send(merged(json!({ "id": id }), error_member(case)));
        Some(rig.client.next())
    });
}

#[test]
fn the_table_of_outcomes_holds_for_the_state_of_a_stateless_task() {
    run_table(&["cancelled", "rpc_code", "text", "local"], |rig, case| {
        rig.executes(stateless(params(&case.tool)), merged(task(case, "working"), json!({ "resultType": "task" })));
        let state = match case.observed.get("cancelled") {
            Some(_) => task(case, "cancelled"),
            None => merged(task(case, "failed"), error_member(case)),
        };
        Some(rig.exchange("tasks/get", json!({ "taskId": case.tool }), state))
    });
}

#[test]
fn the_table_of_outcomes_holds_for_the_result_of_a_task() {
    for polls_first in [false, true] {
        run_table(&["text", "local"], |rig, case| {
            let (id, result) = (json!({ "taskId": case.tool }), error_member(case)["result"].take());
            rig.executes(merged(params(&case.tool), json!({ "task": {} })), json!({ "task": task(case, "working") }));
            if polls_first {
                rig.client.send(json!({ "id": 1, "method": "tasks/get", "params": id }));
                for (method, reply) in [("tasks/get", task(case, "failed")), ("tasks/result", result.clone())] {
                    let request = rig.server.expect(method);
                    rig.server.reply(&request, reply);
                }
                let told = rig.client.result(1)["statusMessage"].to_string();
                assert_eq!(told.contains(MAY_HAVE_ACTED), case.expected != "failed", "{}", case.name);
            }
            Some(rig.exchange("tasks/result", id, result))
        });
    }
}

#[test]
fn a_task_that_has_expired_is_in_doubt() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.executes(
        merged(params("send"), json!({ "task": {} })),
        json!({ "task": { "taskId": "t", "status": "working" } }),
    );
    rig.client.send(json!({ "id": 1, "method": "tasks/result", "params": { "taskId": "t" } }));
    rig.server.expect("tasks/result");
    rig.server.send(json!({ "id": 1, "error": { "code": -32602, "message": "Task not found" } }));
    assert!(rig.client.next()["error"]["message"].as_str().unwrap().contains(MAY_HAVE_ACTED));
    assert_eq!(statuses(&space), ["in_doubt"]);
}

#[test]
fn a_write_that_may_have_acted_is_held_until_the_model_settles_it() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let told = rig.exchange("tools/call", params("send"), failure("Error executing tool send"));
    assert_eq!(
        (&told["content"][0], &told["isError"]),
        (&said("Error executing tool send")["content"][0], &json!(true))
    );
    assert!(text(&rig.answered(params("send"))).contains("may or may not"));
    assert_eq!(rig.resolve(&space.calls(None)[0], "rerun", json!({ "by": "person" }))["isError"], true);
    rig.resolve(&space.calls(None)[0], "rerun", json!({}));
    assert_eq!(space.calls(None)[0]["decision"]["decider"], "model");
    rig.executes(params("send"), said("sent"));
}

#[test]
fn a_reads_error_passes_as_it_came_and_stops_nothing() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    for _ in 0..2 {
        rig.executes(params("look"), failure("fetch failed"));
    }
    rig.start(1, params("look"));
    rig.cancel(1);
    rig.server.expect("notifications/cancelled");
    rig.leave();
    assert_eq!(space.json(&["status", &space.job])["status"], "succeeded");
}

#[test]
fn the_server_gets_a_key_that_changes_only_when_nothing_can_have_happened() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\neffect = 'once'\nno_effect = 'declined'");
    let mut rig = Rig::new(&space);
    let keys = [failure("declined"), failure("oops"), said("sent")].map(|result| {
        if let Some(call) = space.calls(Some("in_doubt")).first() {
            rig.resolve(call, "rerun", json!({}));
        }
        let request = rig.start(1, params("send"));
        rig.server.reply(&request, result);
        rig.client.result(1);
        request["params"]["_meta"][KEY].clone()
    });
    assert_ne!(keys[0], keys[1]);
    assert_eq!([&keys[1], &keys[2]], [&space.calls(None)[0]["downstream_key"]; 2]);
}

#[test]
fn other_values_under_a_seen_key_are_a_tool_error() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\neffect = 'once'\nkey_fields = ['to']");
    let mut rig = Rig::new(&space);
    let pay = |cents: u32| json!({ "name": "send", "arguments": { "to": "ana", "cents": cents } });
    rig.executes(pay(1), said("paid"));
    let refused = rig.answered(pay(2));
    assert!(refused["isError"] == true && text(&refused).starts_with("this call was not run: call"), "{refused}");
    let elsewhere = text(&Rig::new(&space).answered(pay(2)));
    assert!(elsewhere.contains("The new values of cents were not applied"), "{elsewhere}");
}
