use serde_json::{Value, json};

use crate::rig::Service;
use crate::support::{actions, merged};

fn decision(begun: &Value, action: &str) -> Value {
    json!({ "idempotency_key": begun["idempotency_key"], "action": action, "reason": "checked" })
}

#[test]
fn an_agent_cannot_approve_and_a_decision_records_the_tokens_name() {
    let service = Service::with_policy("[[rule]]\ntool = 'pay'\napproval = true", &[]);
    let agent = service.token("agent", "bot");
    let lax = json!([{ "tool": "pay", "approval": false, "effect": "read" }]);
    let pay = json!({ "tool": "pay", "args": {}, "rules": lax, "client": { "policy": lax } });
    let pay = service.in_new_run(&agent, json!({ "job": "j" }), pay);
    let held = service.post(&agent, "call.begin", &pay).ok();
    assert_eq!(held["reason"], "approval");
    for action in ["approve", "deny", "same", "gone"] {
        service.post(&agent, "call.resolve", decision(&held, action)).refused(403, "forbidden");
        let batch = json!({ "requests": [{ "method": "call.resolve", "params": decision(&held, action) }] });
        assert_eq!(service.post(&agent, "batch", batch).ok()["answers"][0]["error"]["code"], "forbidden");
    }
    let posing = merged(decision(&held, "approve"), json!({ "client": { "actor": "someone else" } }));
    assert_eq!(service.ask("call.resolve", posing)["decided_by"], "ana");
    assert_eq!(service.post(&agent, "call.begin", &pay).ok()["verdict"], "execute");
}

#[test]
fn only_an_operator_forces_reveals_erases_or_copies() {
    let service = Service::start(&[]);
    service.ask("run.start", json!({ "job": "j" }));
    for role in ["agent", "auditor"] {
        let token = service.token(role, role);
        for (method, params) in [
            ("run.start", json!({ "job": "j", "force": true })),
            ("call.query", json!({ "reveal": true })),
            ("job.packet", json!({ "job": "j", "reveal": true })),
            ("job.prune", json!({ "job": "j", "before": "2030-01-01T00:00:00Z" })),
            ("call.redact", json!({ "idempotency_key": "ab" })),
            ("job.export", json!({ "job": "j" })),
            ("job.import?workspace=w", json!({})),
            ("ledger.backup", json!({})),
            ("ledger.compact", json!({})),
        ] {
            service.post(&token, method, params).refused(403, "forbidden");
        }
    }
}

#[test]
fn an_auditor_only_reads_and_finds_no_secret() {
    let service = Service::start(&[]);
    let auditor = service.token("auditor", "audit");
    let call = json!({ "tool": "login", "args": { "password": "hunter2" } });
    let call = service.in_new_run(&service.operator, json!({ "job": "j", "config": { "password": "hunter2" } }), call);
    let begun = service.ask("call.begin", call.clone());
    for (method, params) in [
        ("run.start", json!({ "job": "other" })),
        ("call.begin", call.clone()),
        ("call.resolve", decision(&begun, "skip")),
        ("blob.put", json!({ "run_id": call["run_id"], "bytes": "" })),
        ("job.charter", json!({ "job": "j" })),
    ] {
        service.post(&auditor, method, params).refused(403, "forbidden");
    }
    let client = service.client(&auditor);
    for command in [&["status", "j"][..], &["query"], &["events", "j"], &["packet", "j"], &["verify"]] {
        assert!(!client.ledger(command).exits(0).stdout.contains("hunter2"), "{command:?}");
    }
    let found = |token: &str| service.post(token, "call.query", json!({ "text": "hunter" })).ok()["calls"].clone();
    assert_eq!(found(&auditor), json!([]));
    assert_eq!(found(&service.operator)[0]["tool"], "login");
}

#[test]
fn the_stricter_effect_counts_whichever_side_names_it() {
    let policy = "[[rule]]\ntool = 'send'\neffect = 'once'\n[[rule]]\ntool = 'look'\neffect = 'read'";
    let service = Service::with_policy(policy, &[]);
    let mut run = service.client(&service.token("agent", "bot"));
    run.job = "j".into();
    let mut harness = run.start(json!({}));
    let send = json!({ "tool": "send", "args": {}, "effect": "read" });
    harness.succeed(&send, 1);
    assert_eq!(harness.receipt(&send), 1);
    assert_eq!(harness.execute(&json!({ "tool": "look", "args": {}, "effect": "write" }))["effect"], "write");
}

#[test]
fn an_agents_own_rule_cannot_rerun_a_write_that_the_service_would_hold() {
    let policy = "[[rule]]\ntool = 'send'\neffect = 'once'\n[[rule]]\ntool = 'pay'\non_interrupt = 'hold'";
    let service = Service::with_policy(policy, &[]);
    let client = service.client(&service.token("agent", "bot"));
    client.write("ledger.toml", "[[rule]]\ntool = 'pay'\nprobe = 'echo no'\nsettle_s = 0");
    let mut first = client.start(json!({}));
    for tool in ["send", "pay", "unruled"] {
        first.execute(&json!({ "tool": tool, "args": {}, "rules": [{ "tool": "*", "on_interrupt": "rerun" }] }));
    }
    first.crash();
    assert_eq!(actions(&client.start(json!({})).started), ["send:hold", "pay:hold", "unruled:rerun"]);
}

#[test]
fn the_service_runs_no_probe_and_reads_no_file() {
    let service = Service::with_policy("[[rule]]\ntool = 'send'\nprobe = 'touch probed; echo yes'", &[]);
    service.space.write("private.txt", "the service's own");
    let start = json!({ "job": "j", "workspace": service.space.path(""), "takeover": true });
    let call = service.in_new_run(&service.operator, start.clone(), json!({ "tool": "send", "args": {} }));
    service.ask("call.begin", call.clone());
    let checkpoint = json!({ "run_id": call["run_id"], "state": 1, "outputs": ["private.txt"], "evidence": {} });
    let asked = service.post(&service.operator, "run.checkpoint", checkpoint).refused(428, "needs_evidence");
    assert_eq!(asked["needs"][0]["files"]["paths"], json!(["private.txt"]));
    assert_eq!(actions(&service.ask("run.start", start)), ["send:hold"]);
    assert!(!service.space.path("probed").exists());
}

#[test]
fn a_broken_policy_stops_calls_but_not_outcomes() {
    let service = Service::start(&[]);
    let call = service.in_new_run(&service.operator, json!({ "job": "j" }), json!({ "tool": "send", "args": {} }));
    let begun = service.ask("call.begin", call.clone());
    service.space.write("ledger.toml", "[[rule]]\ntool = 'send'\naproval = true");
    service.post(&service.operator, "call.begin", &call).refused(500, "invalid_policy");
    let finish =
        json!({ "run_id": call["run_id"], "idempotency_key": begun["idempotency_key"], "status": "succeeded" });
    service.ask("call.finish", finish);
    service.space.ledger(&["serve", "--listen", "127.0.0.1:0"]).exits(2).says("aproval");
}

#[test]
fn an_agent_cannot_release_a_call_that_was_denied_or_never_approved() {
    let service = Service::start(&[]);
    let space = service.client(&service.token("agent", "bot"));
    let pay = |cents: u32| json!({ "tool": "pay", "args": cents });
    let mut run = space.start(json!({}));
    let paid = run.succeed(&pay(1), 1);
    run.crash();
    let mut run = space.start(json!({}));
    let [denied, skipped] = [2, 3].map(|cents| run.begin(&pay(cents)));
    service.ask("call.resolve", decision(&denied, "deny"));
    run.in_run("run.end", json!({ "status": "succeeded", "skip_owed": true })).unwrap();
    for call in [&denied, &skipped] {
        assert_eq!(run.resolve(call, "invalidate", json!({})), Err("forbidden".into()));
    }
    run.resolve(&paid, "invalidate", json!({})).unwrap();
    service.ask("call.resolve", decision(&denied, "invalidate"));
}
