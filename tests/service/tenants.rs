//! Tokens that are tied to jobs.

use serde_json::{Value, json};

use crate::rig::{Service, bearer};
use crate::support::{merged, until};

const POLICY: &str =
    "[[rule]]\ntool = 'refund'\neffect = 'once'\nscope = 'ledger'\n[[rule]]\ntool = 'pay'\napproval = true";

fn tied(service: &Service, role: &str, words: &[&str]) -> String {
    service.space.ledger(&[&["token", "create", "--role", role], words].concat()).exits(0).stdout.trim().to_owned()
}

fn decision(begun: &Value, action: &str) -> Value {
    json!({ "idempotency_key": begun["idempotency_key"], "action": action, "reason": "checked" })
}

/// Begins a call in a new run, and returns the answer with that run's id.
fn begin(service: &Service, token: &str, job: &str, tool: &str) -> Value {
    let call = service.in_new_run(token, json!({ "job": job, "takeover": true }), json!({ "tool": tool, "args": {} }));
    merged(service.post(token, "call.begin", &call).ok(), json!({ "run_id": call["run_id"] }))
}

fn finish(service: &Service, token: &str, begun: &Value, status: &str) {
    let ids = json!({ "run_id": begun["run_id"], "idempotency_key": begun["idempotency_key"] });
    service.post(token, "call.finish", merged(ids, json!({ "status": status, "result": "receipt" }))).ok();
}

/// A job with something of every kind, and all that can name it.
fn busy_job(service: &Service) -> Value {
    let (job, token) = ("other/1", &service.operator);
    let start = json!({ "job": job, "labels": { "team": "x" }, "input": 1, "lease_s": 3600 });
    let run = service.in_new_run(token, start, json!({}));
    let ask = |method, params| service.ask(method, merged(run.clone(), params));
    let doubtful = ask("call.begin", json!({ "tool": "send", "args": "x" }));
    ask("call.finish", json!({ "idempotency_key": doubtful["idempotency_key"], "status": "in_doubt" }));
    service.ask("call.resolve", decision(&doubtful, "adopt"));
    let checkpoint = ask("run.checkpoint", json!({ "state": 1 }));
    let chunk = ask("blob.put", json!({ "bytes": "eA==" }));
    let held = ask("call.begin", json!({ "tool": "pay", "args": "x" }));
    service.ask("run.start", json!({ "job": "other/2", "input": 1, "lease_s": 0.001 }));
    until("the crash to be due", || {
        service.ask("ledger.sweep", json!({}));
        service.ask("job.recoverable", json!({ "by": "input" }))["runs"] != json!([])
    });
    let key = &held["idempotency_key"];
    let ids = json!({ "job": job, "idempotency_key": key, "checkpoint_id": checkpoint["checkpoint_id"] });
    merged(merged(ids, run), json!({ "sha256": chunk["sha256"], "labels": { "team": "x" } }))
}

/// Params for the operation: its required members alone, and with each further one that can name the job.
fn requests(document: &Value, path: &str, ids: &Value) -> Vec<Value> {
    let mut schema = &document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"];
    while let Some(name) = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
        schema = document.pointer(&name[1..]).unwrap();
    }
    let ticket = json!({ "request": "0".repeat(32), "clocks": "0".repeat(32) });
    let plain = json!({
        "tool": "send", "args": "x", "state": 1, "reason": "x", "action": "deny", "origins": [], "keys": [ids["idempotency_key"]], "request": {}, "keep": 1,
        "before": "2100-01-01T00:00:00Z", "format": "openai", "messages": [], "bytes": "eA==", "ticket": ticket,
        "status": "failed", "by": "input", "name": "ledger_packet", "group_by": ["job"], "start": { "job": ids["job"] },
        "deliverer": "x", "destinations": [], "settled": [],
    });
    let required = schema["required"].as_array().into_iter().flatten().map(|name| name.as_str().unwrap());
    let sample = |name| ids.get(name).or(plain.get(name)).unwrap_or_else(|| panic!("{path} needs a sample of {name}"));
    let least: Value = required.map(|name| (name, sample(name).clone())).collect();
    let least = if least.is_null() { json!({}) } else { least };
    let prefix = &ids["idempotency_key"].as_str().unwrap()[..1];
    let more = json!({ "jobs": [ids["job"]], "newest_first": true, "by_update": true, "text": "x", "reveal": true });
    let mut all = vec![least.clone()];
    for (name, value) in merged(ids.clone(), more).as_object().unwrap() {
        all.extend(schema["properties"].get(name).map(|_| merged(least.clone(), json!({ name: value }))));
    }
    if least.get("idempotency_key").is_some() && least.get("run_id").is_none() {
        all.push(merged(least, json!({ "idempotency_key": prefix })));
    }
    all
}

/// The table is read from the service, so a new operation is tried here without anybody adding it.
#[test]
fn no_operation_tells_another_tenants_job_from_none() {
    let [busy, empty] = [(); 2].map(|()| Service::with_policy(POLICY, &[]));
    let ids = busy_job(&busy);
    let tokens = [&busy, &empty].map(|it| tied(it, "operator", &["--jobs", "acme/*", "--name", "acme"]));
    let record = || busy.ask("job.get", json!({ "job": "other/1" }))["head"].clone();
    let (before, document) = (record(), busy.send("GET /openapi.json", &[], "").ok());
    let (mut closed, mut tried) = (Vec::new(), 0);
    for path in document["paths"].as_object().unwrap().keys().filter(|path| *path != "/v1/batch") {
        let Some(method) = path.strip_prefix("/v1/") else { continue };
        let mut is_valid = false;
        for params in requests(&document, path, &ids) {
            let answers = [(&busy, &tokens[0]), (&empty, &tokens[1])].map(|(service, token)| {
                let answer = service.post(token, method, &params);
                let mut body: Value = serde_json::from_str(&answer.body).unwrap();
                // A place in the feed, which all jobs share.
                body.as_object_mut().unwrap().retain(|name, _| (method, &**name) != ("events.follow", "next_cursor"));
                (answer.status, body)
            });
            assert_eq!(answers[0], answers[1], "{method} with {params}");
            is_valid |= answers[0].0 != 400;
            closed.extend(answers[0].1["hint"].as_str().filter(|hint| hint.contains("whole ledger")).map(|_| method));
            tried += 1;
        }
        assert!(is_valid, "{method} was never asked properly");
    }
    closed.dedup();
    let whole_ledger = ["job.import", "ledger.backup", "notice.lease", "notice.settle"];
    assert_eq!(closed, whole_ledger, "an operation on jobs belongs in `Method::serves_tenants`");
    assert!(tried > 100 && record() == before);
    let metrics = [(&busy, &tokens[0]), (&empty, &tokens[1])].map(|(service, token)| {
        let text = service.send("GET /metrics", &[&bearer(token)], "").body;
        std::collections::BTreeSet::from_iter(text.lines().map(str::to_owned))
    });
    assert_eq!(metrics[0], metrics[1]);
}

#[test]
fn a_tenant_runs_lists_and_follows_its_own_jobs() {
    let service = Service::with_policy(POLICY, &[]);
    let foreign = busy_job(&service);
    let token = tied(&service, "operator", &["--jobs", "acme/*", "--jobs", "*-acme"]);
    let mut space = service.client(&token);
    space.job = "acme/1".into();
    space.ledger(&["run", "acme/1", "--", "ledger", "exec", "--", "touch", "x"]).exits(0);
    let held = begin(&service, &token, "eu-acme", "pay");
    service.post(&token, "call.resolve", decision(&held, "deny")).ok();
    for command in ["status", "query", "query --newest-first", "query --group-by job", "decisions", "events", "verify"]
    {
        let shown = space.ledger(&command.split(' ').collect::<Vec<_>>()).exits(0).stdout;
        assert!(shown.contains("eu-acme") && !shown.contains("other/"), "{command}: {shown}");
    }
    space.ledger(&["export", "acme/1", "-o", "bundle"]).exits(0);
    space.ledger(&["run", "ACME/1", "--", "true"]).says("tied to other jobs");

    // Nothing of another job is reached through a job of one's own, either.
    let own = service.in_new_run(&token, json!({ "job": "acme/2" }), json!({}));
    let get = merged(own.clone(), json!({ "sha256": foreign["sha256"] }));
    service.post(&token, "blob.get", get).refused(404, "not_found");
    let peek = merged(own, json!({ "name": "ledger_packet", "args": {}, "peers": ["other/1"] }));
    service.post(&token, "tools.call", peek).refused(404, "not_found");
}

#[test]
fn ledger_wide_keys_are_shared_within_a_tenant_and_by_no_other() {
    let service = Service::with_policy(POLICY, &[]);
    // Before there is any tenant.
    let first = begin(&service, &service.operator, "acme/0", "refund");
    finish(&service, &service.operator, &first, "succeeded");

    let acme = tied(&service, "agent", &["--jobs", "acme/*", "--name", "old"]);
    let other = tied(&service, "agent", &["--jobs", "other/*"]);
    assert_eq!(begin(&service, &acme, "acme/1", "refund")["idempotency_key"], first["idempotency_key"]);
    let own = begin(&service, &other, "other/1", "refund");
    assert!(own["verdict"] == "execute" && own["downstream_key"] != first["downstream_key"], "{own}");
    finish(&service, &other, &own, "succeeded");

    service.space.ledger(&["token", "revoke", "old"]).exits(0);
    let rotated = tied(&service, "agent", &["--jobs", "eu/*", "--jobs", "acme/*"]);
    let joined = tied(&service, "agent", &["--jobs", "partner-7", "--tenant", "other/*"]);
    for (token, job, holder) in [
        (&rotated, "eu/1", &first),
        (&other, "other/2", &own),
        (&joined, "partner-7", &own),
        (&service.operator, "other/3", &own),
    ] {
        let answer = begin(&service, token, job, "refund");
        assert_eq!(
            (&answer["verdict"], &answer["idempotency_key"]),
            (&json!("replay"), &holder["idempotency_key"]),
            "{job}"
        );
    }
}

#[test]
fn a_call_that_needed_approval_is_settled_and_invalidated_only_by_an_operator() {
    let service = Service::with_policy(POLICY, &[]);
    let agent = service.token("agent", "bot");
    service.ask("call.resolve", decision(&begin(&service, &agent, "j", "pay"), "approve"));
    let paying = begin(&service, &agent, "j", "pay");
    finish(&service, &agent, &paying, "in_doubt");
    for action in ["adopt", "rerun", "fail", "skip"] {
        service.post(&agent, "call.resolve", decision(&paying, action)).refused(403, "forbidden");
    }
    let get = json!({ "idempotency_key": paying["idempotency_key"] });
    assert_eq!(service.post(&agent, "call.get", get).ok()["actions"], json!([]));
    service.ask("call.resolve", decision(&paying, "adopt"));
    service.post(&agent, "call.resolve", decision(&paying, "invalidate")).refused(403, "forbidden");
    service.ask("call.resolve", decision(&paying, "invalidate"));
}

#[test]
fn every_read_of_exact_values_is_logged() {
    let service = Service::start(&[]);
    let agent = service.token("agent", "bot");
    let begun = begin(&service, &agent, "j", "send");
    finish(&service, &agent, &begun, "succeeded");
    service.ask("call.query", json!({}));
    service.post(&agent, "call.query", json!({ "text": "hunter2" })).ok();
    assert!(!service.space.read("err").contains("exact read"));

    service.post(&agent, "job.charter", json!({ "job": "j" })).ok();
    assert_eq!(begin(&service, &agent, "j", "send")["verdict"], "replay");
    service.ask("call.query", json!({ "reveal": true }));
    service.ask("call.query", json!({ "text": "hunter2" }));
    assert_eq!(service.post(&service.operator, "job.export", json!({ "job": "j" })).status, 200);
    let log = service.space.read("err");
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line.split_once("exact read ")?.1).ok());
    let lines: Value =
        lines.map(|it| json!([it["token"], it["method"], it.get("job").unwrap_or(&it["jobs"][0])])).collect();
    let expected = json!([
        ["bot", "job.charter", "j"],
        ["bot", "run.start", "j"],
        ["bot", "call.begin", null],
        ["ana", "call.query", "j"],
        ["ana", "call.query", null],
        ["ana", "job.export", "j"],
    ]);
    assert_eq!(lines, expected);
    assert!(!log.contains("hunter2") && !log.contains("receipt"));
}

#[test]
fn a_token_expires_and_bad_wishes_name_the_cause() {
    let service = Service::start(&[]);
    let [lasting, brief] = ["30d", "1s"].map(|period| tied(&service, "agent", &["--expires", period, "--jobs", "a/*"]));
    until("the token to expire", || service.post(&brief, "job.list", "").body.contains("the token is expired"));
    service.post(&lasting, "job.list", "").ok();
    service.space.ledger(&["token", "list"]).says("expired").says("a/*");
    for (words, cause) in [
        (["--expires", "30"], "not a duration"),
        (["--jobs", ""], "no job's name"),
        (["--jobs", "a/[12]"], "no wildcard but"),
        (["--tenant", "a"], "--jobs"),
    ] {
        service.space.ledger(&[&["token", "create", "--role", "agent"][..], &words].concat()).exits(2).says(cause);
    }
}

#[test]
fn a_glob_means_the_same_in_every_statement() {
    crate::globs::lists_and_lookups_agree(&Service::start(&[]));
}
