//! Clients that give up, retry or die while the server works.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;
use crate::support::{Space, merged};

#[test]
fn the_retry_of_a_cancelled_write_waits_for_the_first_attempt() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\nignore_fields = ['at']\non_interrupt = 'rerun'");
    let mut rig = Rig::new(&space);
    let call = |at: u32| json!({ "name": "send", "arguments": { "at": at }, "_meta": { "progressToken": at } });
    let first = rig.start(1, call(1));
    rig.cancel(1);
    rig.ask(2, call(2));
    rig.cancel(2);
    rig.ask(3, call(3));
    rig.ask(4, merged(call(4), json!({ "_meta": {} })));
    rig.quiet();
    rig.server.send(json!({ "method": "notifications/progress", "params": { "progressToken": 1, "progress": 5 } }));
    assert_eq!(rig.client.next()["params"], json!({ "progressToken": 3, "progress": 5 }));
    rig.server.reply(&first, said("message 1"));
    for id in [3, 4] {
        let answer = text(&rig.client.result(id));
        assert!(answer.starts_with("replay:") && answer.contains("message 1"), "{answer}");
    }
    rig.quiet();
    assert_eq!(statuses(&space), ["succeeded"]);
}

#[test]
fn a_retry_that_comes_after_the_result_gets_it() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let first = rig.start(1, params("send"));
    rig.cancel(1);
    rig.quiet();
    rig.server.reply(&first, said("message 1"));
    rig.quiet();
    assert!(text(&rig.answered(params("send"))).contains("message 1"));
}

#[test]
fn a_result_that_crossed_its_cancellation_is_replayed_once() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let first = rig.start(1, params("send"));
    rig.server.reply(&first, said("message 1"));
    rig.client.result(1);
    rig.cancel(1);
    rig.server.expect("notifications/cancelled");
    assert!(text(&rig.answered(params("send"))).contains("message 1"));
    rig.executes(params("send"), said("message 2"));
}

#[test]
fn a_result_that_crossed_its_cancellation_is_replayed_to_the_next_session() {
    let space = Space::sqlite();
    let mut rig = Rig::with(&space, &[]);
    let first = rig.start(1, params("send"));
    rig.server.reply(&first, said("message 1"));
    rig.client.result(1);
    rig.cancel(1);
    rig.leave();
    assert!(text(&Rig::with(&space, &[]).answered(params("send"))).contains("message 1"));
}

#[test]
fn a_retry_is_given_the_first_attempts_failure() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let first = rig.start(1, params("send"));
    rig.cancel(1);
    rig.ask(2, params("send"));
    rig.quiet();
    let failure = merged(said("no such address"), json!({ "isError": true }));
    rig.server.reply(&first, failure);
    let told = text(&rig.client.result(2));
    assert!(told.starts_with("no such address") && told.contains("may have taken effect"), "{told}");
    assert_eq!(statuses(&space), ["in_doubt"]);
}

#[test]
fn a_retry_after_a_silent_timeout_waits_too() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let first = rig.start(1, params("send"));
    std::thread::sleep(Duration::from_millis(400));
    rig.ask(2, params("send"));
    rig.quiet();
    rig.server.reply(&first, said("message 1"));
    assert!(text(&rig.client.result(2)).starts_with("replay:"));
    assert_eq!(rig.client.result(1), said("message 1"));
    assert_eq!(statuses(&space), ["succeeded"]);
}

#[test]
fn equal_writes_sent_together_both_run() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let call = |id: u32| json!({ "id": id, "method": "tools/call", "params": params("send") });
    rig.client.write(format!("{}\n{}\n", call(1), call(2)));
    assert_eq!([1, 2].map(|_| rig.server.expect("tools/call")["id"].take()), [1, 2]);
}

#[test]
fn a_timeout_reaches_the_server_at_once_for_a_read_and_later_for_a_write() {
    let space = Space::new();
    let mut rig = Rig::with(&space, &["--job", &space.job, "--cancel-after", "1"]);
    rig.start(1, params("send"));
    rig.start(2, params("look"));
    rig.cancel(2);
    assert_eq!(rig.server.expect("notifications/cancelled")["params"]["requestId"], 2);
    rig.cancel(1);
    assert_eq!(rig.server.expect("notifications/cancelled")["params"]["requestId"], 1);
    rig.server.send(json!({ "id": 1, "error": { "code": 0, "message": "Request cancelled" } }));
    rig.quiet();
    assert!(text(&rig.answered(params("send"))).contains("may or may not have taken effect"));
    rig.executes(params("look"), said("seen"));
}

#[test]
fn a_persons_cancellation_reaches_the_server_at_once_and_leaves_the_write_in_doubt() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let first = rig.start(1, params("send"));
    rig.escape(1);
    rig.client.send(json!({ "method": "mark" }));
    assert_eq!(rig.server.expect("notifications/cancelled")["params"]["requestId"], 1);
    rig.server.expect("mark");
    assert!(text(&rig.answered(params("send"))).contains("may or may not"));
    rig.server.reply(&first, said("message 1"));
    rig.quiet();
    assert!(text(&rig.answered(params("send"))).contains("message 1"));
}

#[test]
fn cancelling_a_retry_stops_the_write_that_it_waits_for() {
    for silently in [false, true] {
        let space = Space::new();
        let mut rig = Rig::new(&space);
        rig.start(1, params("send"));
        if silently {
            std::thread::sleep(Duration::from_millis(400))
        } else {
            rig.cancel(1)
        }
        rig.ask(2, params("send"));
        rig.quiet();
        rig.escape(2);
        rig.client.send(json!({ "method": "mark" }));
        assert_eq!(rig.server.expect("notifications/cancelled")["params"]["requestId"], 1);
        assert_eq!(statuses(&space), ["in_doubt"]);
    }
}

#[test]
fn a_task_whose_handle_crossed_a_persons_cancellation_is_cancelled() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let call = rig.start(1, merged(params("send"), json!({ "task": {} })));
    rig.escape(1);
    rig.server.expect("notifications/cancelled");
    rig.server.reply(&call, json!({ "task": { "taskId": "t1", "status": "working" } }));
    assert_eq!(rig.server.expect("tasks/cancel")["params"]["taskId"], "t1");
}

#[test]
fn settling_a_write_that_hangs_ends_the_wait_for_it() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.start(1, params("send"));
    rig.cancel(1);
    rig.quiet();
    let key = space.calls(None)[0]["idempotency_key"].as_str().unwrap().to_owned();
    space.ledger(&["resolve", &key, "rerun", "--reason", "nothing was sent"]).exits(0);
    rig.ask(2, params("send"));
    rig.server.expect("notifications/cancelled");
    assert_eq!(rig.server.expect("tools/call")["id"], 2);
}

#[test]
fn a_restarted_client_waits_for_the_call_that_outlived_the_old_one() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let first = rig.start(1, params("send"));
    let (mut old, mut server) = rig.orphan();
    until_run_ends(&space);
    assert_eq!(statuses(&space), ["running"]);

    let mut rig = Rig::new(&space);
    rig.ask(1, params("send"));
    rig.ask(2, params("send"));
    rig.quiet();
    server.reply(&first, said("message 1"));
    assert!([1, 2].into_iter().all(|id| text(&rig.client.result(id)).contains("message 1")));
    assert_eq!(old.wait(), 7);
    assert_eq!(statuses(&space), ["succeeded"]);
}

#[test]
fn the_server_is_not_left_waiting_for_a_dead_client() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.start(1, params("send"));
    rig.server.send(json!({ "id": "q", "method": "elicitation/create" }));
    rig.client.expect("elicitation/create");
    let (_process, mut server) = rig.orphan();
    let declined = server.next();
    assert!(declined["id"] == "q" && declined["error"].is_object(), "{declined}");
}

#[test]
fn a_signal_lets_a_call_in_flight_finish() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let call = rig.start(1, params("send"));
    rig.process.signal(Signal::TERM);
    until_run_ends(&space);
    rig.server.reply(&call, said("sent"));
    rig.process.wait();
    assert_eq!(statuses(&space), ["succeeded"]);
}

#[test]
fn a_call_that_outlasts_the_drain_is_in_doubt() {
    let space = Space::new();
    let mut rig = Rig::with(&space, &["--job", &space.job, "--drain", "0"]);
    rig.start(1, params("send"));
    rig.leave();
    assert_eq!(statuses(&space), ["in_doubt"]);
}
