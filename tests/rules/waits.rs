//! The requests that wait: `call.wait`, `events.follow` and a start with `if_live: "wait"`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

/// Well below the ten seconds after which a waiter looks without being woken.
const WOKEN: Duration = Duration::from_secs(4);

/// Sends a request that must wait, and shows that it holds up no other.
fn send_waiting(harness: &mut Harness, method: &str, params: Value) {
    let params = merged(json!({ "wait_ms": 60_000 }), params);
    let request = json!({ "jsonrpc": "2.0", "id": "waits", "method": method, "params": params });
    harness.write(format!("{request}\n").as_bytes());
    for _ in 0..2 {
        assert!(harness.ask("ledger.hello", none()).unwrap()["protocol"].is_number());
        std::thread::sleep(Duration::from_millis(150));
    }
}

fn answer(harness: &mut Harness) -> Value {
    let started = Instant::now();
    let mut answer: Value = serde_json::from_str(&harness.read_line()).unwrap();
    assert!(started.elapsed() < WOKEN && answer["id"] == "waits", "after {:?}: {answer}", started.elapsed());
    assert!(answer["error"].is_null(), "{answer}");
    answer["result"].take()
}

fn waiter_for(space: &Space, begun: &Value) -> Harness {
    let mut waiter = space.rpc();
    send_waiting(&mut waiter, "call.wait", json!({ "idempotency_key": begun["idempotency_key"] }));
    waiter
}

fn awaiting_approval(space: &Space, more_of_rule: &str) -> (Harness, Value) {
    space.write("ledger.toml", format!("[[rule]]\ntool = 'refund'\napproval = true\n{more_of_rule}"));
    let mut run = space.start(none());
    let held = run.begin(&call("refund", none()));
    (run, held)
}

#[test]
fn a_decision_wakes_every_waiter_whatever_prefix_it_gave() {
    let space = Space::new();
    let (mut run, held) = awaiting_approval(&space, "");
    let prefix = held["idempotency_key"].as_str().unwrap()[..12].to_uppercase();
    let mut waiters = [waiter_for(&space, &held), waiter_for(&space, &json!({ "idempotency_key": prefix }))];
    run.resolve(&held, "approve", none()).unwrap();
    for waited in waiters.iter_mut().map(answer) {
        assert_eq!((&waited["decided"], &waited["decision"]["action"]), (&json!(true), &json!("approve")));
    }
}

#[test]
fn a_wait_ends_undecided_when_its_time_is_up_or_stdin_closes() {
    let space = Space::new();
    let (mut run, held) = awaiting_approval(&space, "");
    let started = Instant::now();
    let waited = run.ask("call.wait", json!({ "idempotency_key": held["idempotency_key"], "wait_ms": 300 })).unwrap();
    assert!(waited["decided"] == false && (Duration::from_millis(300)..WOKEN).contains(&started.elapsed()));

    let mut waiter = waiter_for(&space, &held);
    drop(waiter.process.0.stdin.take());
    assert_eq!(answer(&mut waiter)["decided"], false);
    assert_eq!(waiter.process.wait(), 0);
}

#[test]
fn a_waiter_wakes_when_the_approval_expires() {
    let space = Space::new();
    let (mut run, held) = awaiting_approval(&space, "approval_ttl = '500ms'");
    let started = Instant::now();
    let wait = json!({ "idempotency_key": held["idempotency_key"], "wait_ms": 60_000 });
    assert!(run.ask("call.wait", wait).unwrap()["decided"] == true && started.elapsed() < WOKEN);
}

#[test]
fn a_waiter_for_a_running_call_learns_of_its_outcome_or_its_crash() {
    let space = Space::new();
    let mut run = space.start(none());
    let [first, second] = [1, 2].map(|order| run.execute(&call("refund", json!(order))));
    let [mut of_first, mut of_second] = [&first, &second].map(|begun| waiter_for(&space, begun));
    run.finish(&first, "succeeded", none());
    assert_eq!(answer(&mut of_first)["status"], "succeeded");
    run.crash();
    let waited = answer(&mut of_second);
    assert_eq!((&waited["decided"], &waited["status"]), (&json!(false), &json!("in_doubt")));
}

#[test]
fn a_follower_is_woken_only_by_the_events_that_it_asked_for() {
    let space = Space::sqlite();
    let mut run = space.start(none());
    let filters = [json!({ "job": space.job, "types": ["run.end"] }), json!({ "types": ["run.end"] }), none()];
    let mut followers = filters.map(|filter| {
        let mut follower = space.rpc();
        send_waiting(&mut follower, "events.follow", merged(json!({ "cursor": "now" }), filter));
        follower
    });
    run.succeed(&call("put", none()), 1);
    run.end("succeeded").unwrap();
    let first_events = followers.each_mut().map(|follower| answer(follower)["events"][0]["type"].take());
    assert_eq!(first_events, ["run.end", "run.end", "call.begin"]);
}

#[test]
fn a_follower_of_a_job_that_does_not_exist_yet_is_woken_by_its_start() {
    let space = Space::new();
    let mut follower = space.rpc();
    send_waiting(&mut follower, "events.follow", json!({ "cursor": "now", "job": space.job }));
    let _run = space.start(none());
    assert_eq!(answer(&mut follower)["events"][0]["type"], "run.start");
}

#[test]
fn a_start_waits_until_the_live_run_ends_or_dies() {
    let space = Space::new();
    let turn = |turn| json!({ "job": space.job, "turn": turn, "if_live": "wait" });
    let mut first = space.start(turn("1"));
    assert_eq!(space.refusal(merged(turn("2"), json!({ "wait_ms": 100 }))), "run_live");
    let (mut second, mut third) = (space.rpc(), space.rpc());
    send_waiting(&mut second, "run.start", turn("2"));
    first.end("succeeded").unwrap();
    assert!(answer(&mut second)["run_id"].is_string());
    send_waiting(&mut third, "run.start", turn("3"));
    second.crash();
    assert!(answer(&mut third)["run_id"].is_string());
}

#[test]
fn messages_that_arrive_together_all_get_their_turn() {
    let space = Space::new();
    let harnesses: Vec<_> = (0..6).map(|_| space.rpc()).collect();
    std::thread::scope(|scope| {
        for (turn, mut harness) in harnesses.into_iter().enumerate() {
            let start = json!({ "job": space.job, "turn": turn.to_string(), "if_live": "wait" });
            scope.spawn(move || {
                harness.started = harness.ask("run.start", start).unwrap();
                harness.succeed(&call("reply", json!(turn)), 1);
                harness.end("succeeded").unwrap();
            });
        }
    });
    assert_eq!(space.calls(Some("succeeded")).len(), 6);
}
