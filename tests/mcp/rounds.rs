//! Answers that are not outcomes: requests for input, and task handles.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::{Space, merged};

fn needs_input(state: &str) -> Value {
    json!({ "resultType": "input_required", "requestState": state })
}

fn as_task() -> Value {
    merged(params("send"), json!({ "task": {} }))
}

fn task(status: &str) -> Value {
    json!({ "taskId": "t1", "status": status })
}

#[test]
fn input_required_rounds_are_one_call() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let round = |more| stateless(merged(params("send"), more));
    rig.executes(round(json!({})), needs_input("S1"));
    assert_eq!(statuses(&space), ["running"]);
    rig.executes(
        round(json!({ "requestState": "S1" })),
        json!({ "resultType": "input_required", "inputRequests": {} }),
    );
    rig.executes(round(json!({ "inputResponses": {} })), said("sent"));
    let [call] = &space.calls(None)[..] else { panic!("not one call") };
    assert_eq!((&call["status"], &call["attempt"], &call["result"]), (&json!("succeeded"), &json!(1), &said("sent")));
}

#[test]
fn a_later_round_cannot_change_approved_arguments() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\napproval = true\nkey_fields = ['to']");
    let mut rig = Rig::new(&space);
    rig.answered(params("send"));
    let key = space.calls(None)[0]["idempotency_key"].as_str().unwrap().to_owned();
    space.ledger(&["resolve", &key, "approve", "--reason", "fine"]).exits(0);
    rig.executes(params("send"), needs_input("S1"));
    let changed = json!({ "name": "send", "arguments": { "to": "ana", "cc": "all" }, "requestState": "S1" });
    assert!(text(&rig.answered(changed)).contains("a person must approve"));
}

#[test]
fn a_call_left_waiting_for_input_is_owed_only_if_its_client_died() {
    for (dies, status, run) in [(true, "pending", "crashed"), (false, "skipped", "succeeded")] {
        let space = Space::new();
        let mut rig = Rig::new(&space);
        rig.executes(stateless(params("send")), needs_input("S1"));
        if dies {
            let (mut process, _server) = rig.orphan();
            process.wait();
        } else {
            rig.leave();
        }
        assert_eq!(statuses(&space), [status]);
        assert_eq!(space.json(&["status", &space.job])["status"], run);
        Rig::new(&space).executes(stateless(params("send")), said("sent"));
        assert_eq!(statuses(&space), ["succeeded"]);
    }
}

#[test]
fn a_task_ends_with_its_result_and_replays_as_a_task() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.executes(as_task(), json!({ "task": task("working") }));
    rig.exchange("tasks/get", json!({ "taskId": "t1" }), task("completed"));
    assert_eq!(statuses(&space), ["running"]);
    rig.exchange("tasks/result", json!({ "taskId": "t1" }), said("sent"));
    assert_eq!(space.calls(Some("succeeded"))[0]["result"], said("sent"));
    rig.crash();

    let mut rig = Rig::new(&space);
    let handle = rig.answered(as_task())["task"].take();
    for (id, method) in [(1, "tasks/get"), (2, "tasks/result")] {
        rig.client.send(json!({ "id": id, "method": method, "params": { "taskId": handle["taskId"] } }));
    }
    assert_eq!(rig.client.result(1)["status"], "completed");
    assert!(text(&rig.client.result(2)).starts_with("replay:"));
}

#[test]
fn a_stateless_task_ends_as_its_state_says() {
    let failure = merged(said("no"), json!({ "isError": true }));
    for (state, status) in [
        (task("working"), "running"),
        (merged(task("completed"), json!({ "result": said("sent") })), "succeeded"),
        (merged(task("completed"), json!({ "result": failure })), "failed"),
        (merged(task("failed"), json!({ "error": { "code": 1, "message": "no" } })), "failed"),
        (task("cancelled"), "in_doubt"),
    ] {
        let space = Space::new();
        let mut rig = Rig::new(&space);
        rig.executes(stateless(params("send")), merged(task("working"), json!({ "resultType": "task" })));
        rig.exchange("tasks/get", json!({ "taskId": "t1" }), state);
        assert_eq!(statuses(&space), [status]);
    }
}

#[test]
fn the_proxy_follows_a_dead_clients_task_to_its_end() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.executes(as_task(), json!({ "task": task("working") }));
    let (mut process, mut server) = rig.orphan();
    for (method, result) in
        [("tasks/get", task("working")), ("tasks/get", task("completed")), ("tasks/result", said("sent"))]
    {
        let request = server.expect(method);
        server.reply(&request, result);
    }
    process.wait();
    assert_eq!(space.calls(Some("succeeded"))[0]["result"], said("sent"));
}

#[test]
fn a_task_is_polled_no_sooner_than_it_asks() {
    for name in ["pollInterval", "pollIntervalMs"] {
        let space = Space::new();
        let mut rig = Rig::new(&space);
        let mut since = Instant::now();
        rig.executes(as_task(), json!({ "task": merged(task("working"), json!({ name: 700 })) }));
        let (_process, mut server) = rig.orphan();
        for (wait, next) in [(700, 1000), (1000, 1000)] {
            let poll = server.expect("tasks/get");
            assert!(since.elapsed() >= Duration::from_millis(wait));
            since = Instant::now();
            server.reply(&poll, merged(task("working"), json!({ name: next })));
        }
    }
}

#[test]
fn refused_polls_do_not_stop_the_server() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.executes(stateless(params("send")), merged(task("working"), json!({ "resultType": "task" })));
    let (mut process, mut server) = rig.orphan();
    for code in [-32603, -32602, -32000] {
        let poll = server.expect("tasks/get");
        assert_eq!(statuses(&space), ["running"]);
        server.send(json!({ "id": poll["id"], "error": { "code": code, "message": "too many requests" } }));
    }
    let poll = server.expect("tasks/get");
    assert_eq!(statuses(&space), ["in_doubt"]);
    server.reply(&poll, merged(task("completed"), json!({ "result": said("sent") })));
    process.wait();
    assert_eq!(statuses(&space), ["succeeded"]);
}

#[test]
fn a_result_that_was_refused_at_first_is_recorded_when_it_comes() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.executes(as_task(), json!({ "task": task("working") }));
    rig.client.send(json!({ "id": 1, "method": "tasks/result", "params": { "taskId": "t1" } }));
    rig.server.expect("tasks/result");
    rig.server.send(json!({ "id": 1, "error": { "code": -32603, "message": "busy" } }));
    rig.client.next();
    rig.exchange("tasks/result", json!({ "taskId": "t1" }), said("sent"));
    assert_eq!(statuses(&space), ["succeeded"]);
    rig.executes(params("send"), said("sent again"));
}
