//! What each token did.

use serde_json::{Value, json};

use crate::rig::Service;

#[test]
fn a_call_is_found_by_the_token_that_began_or_decided_it_whoever_started_the_run() {
    let service = Service::start(&[]);
    let [al, bo, cy] = ["al", "bo", "cy"].map(|name| service.token("agent", name));
    let start = json!({ "job": "shared", "labels": { "api_key": "k-123" } });
    let run_id = service.post(&al, "run.start", start).ok()["run_id"].take();
    let begin =
        |token, tool| service.post(token, "call.begin", json!({ "run_id": run_id, "tool": tool, "args": {} })).ok();
    begin(&al, "one");
    let key = begin(&bo, "two")["idempotency_key"].take();
    service.post(&bo, "call.finish", json!({ "run_id": run_id, "idempotency_key": key, "status": "in_doubt" })).ok();
    service.post(&cy, "call.resolve", json!({ "idempotency_key": key, "action": "skip", "reason": "al said so" })).ok();

    let auditor = service.token("auditor", "audit");
    for (actor, tool) in [("al", "one"), ("bo", "two"), ("cy", "two")] {
        for newest_first in [false, true] {
            let query = json!({ "actor": actor, "since": "yesterday", "newest_first": newest_first });
            let calls = service.post(&auditor, "call.query", query).ok()["calls"].take();
            let tools: Value = calls.as_array().unwrap().iter().map(|call| call["tool"].clone()).collect();
            assert_eq!(tools, json!([tool]), "{actor}");
        }
    }
    assert_eq!(service.post(&auditor, "call.get", json!({ "idempotency_key": key })).ok()["asked_by"], "bo");
    let totals = service.post(&auditor, "call.totals", json!({ "group_by": ["actor", "label:api_key"] })).ok();
    assert_eq!(totals["groups"][1]["group"], json!({ "actor": "bo", "label:api_key": "[masked]" }));
    assert_eq!(service.post(&auditor, "job.list", json!({ "actor": "bo" })).ok()["jobs"], json!([]));
    for (method, params) in [
        ("call.totals", json!({ "filter": { "reveal": true } })),
        ("job.list", json!({ "labels": { "api_key": "k-123" } })),
        ("run.preview", json!({ "start": { "job": "shared" } })),
    ] {
        service.post(&auditor, method, params).refused(403, "forbidden");
    }
}
