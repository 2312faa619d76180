//! Long polls.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::Service;
use crate::support::merged;

const POLICY: &str = "[[rule]]\ntool = 'refund'\napproval = true";

/// The params that name a call which awaits approval.
fn held_call(service: &Service) -> Value {
    let begin = service.in_new_run(&service.operator, json!({ "job": "job" }), json!({ "tool": "refund", "args": {} }));
    json!({ "idempotency_key": service.ask("call.begin", begin)["idempotency_key"] })
}

fn wait_for(call: &Value, wait_ms: u32) -> Value {
    merged(call.clone(), json!({ "wait_ms": wait_ms }))
}

fn approve(service: &Service, call: &Value) {
    service.ask("call.resolve", merged(call.clone(), json!({ "action": "approve", "reason": "fine" })));
}

#[test]
fn waiters_take_no_place_in_the_queue() {
    let service = Service::with_policy(POLICY, &["--max-queue", "8"]);
    let call = held_call(&service);
    let begin_wait = |_| {
        let pending = service.begin_post(&service.operator, "call.wait", wait_for(&call, 20_000));
        service.ask("job.list", json!({}));
        pending
    };
    let waiting: Vec<_> = (0..100).map(begin_wait).collect();
    approve(&service, &call);
    for pending in waiting {
        assert_eq!(pending.answer().ok()["decided"], true);
    }
}

#[test]
fn a_wait_is_answered_within_the_timeout_and_the_ledgers_own_client_asks_again() {
    let service = Service::with_policy(POLICY, &["--timeout", "1"]);
    let call = held_call(&service);
    let started = Instant::now();
    assert_eq!(service.ask("call.wait", wait_for(&call, 60_000))["decided"], false);
    assert!(started.elapsed() < Duration::from_secs(5));

    let client = service.client(&service.operator);
    let mut harness = client.rpc();
    std::thread::scope(|scope| {
        let waited = scope.spawn(|| harness.ask("call.wait", wait_for(&call, 60_000)).unwrap());
        std::thread::sleep(Duration::from_millis(2500));
        approve(&service, &call);
        assert_eq!(waited.join().unwrap()["decided"], true);
    });
}

#[test]
fn a_shutdown_answers_the_waiters_and_the_ledgers_own_client_outlasts_it() {
    let mut service = Service::with_policy(POLICY, &[]);
    let call = held_call(&service);
    let client = service.client(&service.operator);
    let mut harness = client.rpc();
    let pending = service.begin_post(&service.operator, "call.wait", wait_for(&call, 60_000));
    std::thread::scope(|scope| {
        let waited = scope.spawn(|| harness.ask("call.wait", wait_for(&call, 60_000)).unwrap());
        std::thread::sleep(Duration::from_millis(500));
        let started = Instant::now();
        service.process.signal(Signal::TERM);
        assert_eq!((&pending.answer().ok()["decided"], service.process.wait()), (&json!(false), 0));
        assert!(started.elapsed() < Duration::from_secs(5));
        service.relaunch();
        approve(&service, &call);
        assert_eq!(waited.join().unwrap()["decided"], true);
    });
}
