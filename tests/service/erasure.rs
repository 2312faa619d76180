//! A marker in every free-text member of every operation, sent through a service, is in no file once it is erased.

use serde_json::{Value, json};

use crate::rig::Service;
use crate::support::{Harness, Space, merged};

const MARKER: &str = "Zq81xKvT0pLm";

/// Members whose text is a name, an id or a choice, or is only searched for. The test plants no marker there.
const NOT_FREE_TEXT: &str = "job run_id from tool idempotency_key parent name model workspace adapter \
     cursor sha256 ticket kept_origins bytes host resumer";

fn files_with_marker(space: &Space) -> String {
    space.sh(&format!("grep -rlai {MARKER} .ledger")).stdout
}

/// Remembers which members have held the marker.
struct Planter {
    run: Harness,
    planted: Vec<String>,
}

impl Planter {
    #[track_caller]
    fn ask(&mut self, method: &str, params: Value) -> Value {
        let marked = params.as_object().unwrap().iter().filter(|(_, value)| value.to_string().contains(MARKER));
        self.planted.extend(marked.map(|(member, _)| format!("{method} {member}")));
        let run_id = if matches!(method, "run.start" | "call.resolve") {
            json!({})
        } else {
            json!({ "run_id": self.run.run_id() })
        };
        let answer = self.run.ask(method, merged(params, run_id)).unwrap_or_else(|code| panic!("{method}: {code}"));
        if method == "run.start" {
            self.run.started = answer.clone();
        }
        answer
    }
}

fn plant(worker: &Space) -> Vec<String> {
    let mut planter = Planter { run: worker.rpc(), planted: Vec::new() };
    let text = format!("of {MARKER}");
    let file = format!("{MARKER}.txt");
    worker.write(&file, format!("{}{MARKER}", "x".repeat((1 << 20) - 5)));
    let start = json!({
        "job": worker.job, "turn": text, "goal": text, "config": [text], "launch": [text], "input": [text],
        "labels": { "customer": MARKER }, "provider_session_id": text, "trace_id": text,
    });
    planter.ask("run.start", start.clone());
    planter.ask("run.update", json!({ "provider_session_id": MARKER, "trace_id": MARKER }));
    let ticket = planter.ask("model.begin", json!({ "name": "m", "request": [text], "origin": text }))["ticket"].take();
    planter.ask("model.finish", json!({ "ticket": ticket, "reply": [text], "origin": text }));
    let begin = |planter: &mut Planter, call: Value| planter.ask("call.begin", call)["idempotency_key"].take();
    let key = begin(
        &mut planter,
        json!({ "tool": "refund", "args": [text], "key": text, "call_id": text, "origin": text, "outputs": [file] }),
    );
    let large = format!("{}{text}", "x".repeat(40_000));
    let done =
        json!({ "status": "succeeded", "result": large, "call_id": text, "external_id": text, "outputs": [file] });
    planter.ask("call.finish", merged(done, json!({ "idempotency_key": key })));
    let key = begin(&mut planter, json!({ "tool": "mail", "args": 1 }));
    let seen = json!({ "classes": ["Timeout"], "http_status": 504, "text": text });
    planter.ask("call.finish", json!({ "idempotency_key": key, "observed": seen, "error": { "message": text } }));
    planter.ask("call.resolve", json!({ "idempotency_key": key, "action": "adopt", "reason": text, "result": text }));
    let key = begin(&mut planter, json!({ "tool": "post", "args": 1 }));
    planter.ask("call.release", json!({ "idempotency_key": key, "reason": text, "abandoned": true }));
    let key = begin(&mut planter, json!({ "tool": "approved", "args": [text] }));
    planter.ask("call.resolve", json!({ "idempotency_key": key, "action": "deny", "reason": text }));
    planter.ask("run.checkpoint", json!({ "state": [text], "label": text, "outputs": [file] }));
    planter.ask("run.interrupt", json!({ "state": [text], "reason": text }));
    planter.ask("run.start", merged(start.clone(), json!({ "from": "checkpoint" })));
    let failure = json!({ "class": "graph", "message": text });
    planter.ask("run.end", json!({ "status": "failed", "failure": failure, "summary": text }));
    planter.ask("run.start", merged(start, json!({ "force": true })));
    planter.ask("run.end", json!({ "status": "succeeded", "summary": text }));
    planter.planted
}

#[test]
fn a_marker_in_every_free_text_is_in_no_file_once_it_is_erased() {
    let label = format!("customer={MARKER}");
    for command in [["redact", "--text", &MARKER.to_lowercase()], ["forget", "--label", &label]] {
        let service = Service::with_policy("[[rule]]\ntool = 'approved'\napproval = true", &[]);
        let (worker, operator) = (service.client(&service.operator), service.client(&service.operator));
        plant(&worker);
        let mut bystander = worker.start(json!({ "job": "bystander" }));
        bystander.succeed(&json!({ "tool": "mail", "args": "kept" }), "kept");
        bystander.end("succeeded").unwrap();
        let head = operator.json(&["verify", &worker.job])["jobs"][0]["head"].take();

        operator.ledger(&[&command[..], &["--dry-run"]].concat()).exits(0).says("Would erase that from 1 job");
        assert_eq!(operator.json(&["verify", &worker.job])["jobs"][0]["head"], head);
        assert!(files_with_marker(&service.space).contains("runtime_state.db"));
        let erased = operator.ledger(&[&command[..], &["--reason", "asked for"]].concat()).exits(0);
        assert!(!erased.says("removes its own report files").stderr.contains("a copy stays"));
        assert_eq!(files_with_marker(&service.space), "", "{command:?}");
        operator.ledger(&["verify", "--head", head.as_str().unwrap()]).exits(0);

        assert!(files_with_marker(&worker).contains("resume_packet_"));
        worker.ledger(&["query", "--job", "bystander"]).exits(0).says("kept");
        assert_eq!(files_with_marker(&worker), "");
        assert!(worker.sh("cat .ledger/job_completion_*.md").stdout.contains("bystander"));

        let config =
            json!({ "mode": "resume-only", "turn": format!("of {MARKER}"), "config": [format!("of {MARKER}")] });
        let refund = json!({ "tool": "refund", "args": [format!("of {MARKER}")], "key": format!("of {MARKER}") });
        assert_eq!(worker.start(config).held(&refund), "in_doubt");
    }
}

/// A new member of an operation that records something must get a marker above, or be named as no free text.
#[test]
fn every_text_that_an_operation_records_is_given_a_marker() {
    let service = Service::with_policy("[[rule]]\ntool = 'approved'\napproval = true", &[]);
    let planted = plant(&service.client(&service.operator));
    let document: Value = serde_json::from_str(&service.begin("GET /openapi.json", &[], "").answer().body).unwrap();
    let recording = "run.start run.update run.checkpoint run.interrupt run.end call.begin call.finish call.release \
                     call.resolve model.begin model.finish";
    let (mut missing, mut texts) = (Vec::new(), 0);
    for method in recording.split_whitespace() {
        let body = &document["paths"][format!("/v1/{method}")]["post"]["requestBody"]["content"]["application/json"];
        for (member, schema) in body["schema"]["properties"].as_object().unwrap() {
            let is_any_value = ["type", "$ref", "anyOf", "oneOf"].iter().all(|key| schema.get(key).is_none());
            let is_text = is_any_value || schema.to_string().contains(r#""string""#) && schema.get("enum").is_none();
            if is_text && member != "request_id" && !NOT_FREE_TEXT.split_whitespace().any(|name| name == member) {
                texts += 1;
                missing.extend(Some(format!("{method} {member}")).filter(|place| !planted.contains(place)));
            }
        }
    }
    assert!(missing.is_empty() && texts > 20, "{missing:?} of {texts}");
}

#[test]
fn erasing_beside_an_open_reader_stalls_no_job() {
    let service = Service::start(&["--timeout", "5"]);
    let worker = service.client(&service.operator);
    let key =
        worker.start(json!({ "job": "old" })).succeed(&json!({ "tool": "t", "args": MARKER }), 1)["idempotency_key"]
            .take();
    let mut live = worker.start(json!({}));
    let reader = rusqlite::Connection::open(service.space.db()).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM tool_calls").unwrap();
    let mut redact = worker.background(&["redact", key.as_str().unwrap()]);
    crate::support::until("the erasure", || worker.ledger(&["events", "old"]).stdout.contains("job.erase"));
    for number in 0..20 {
        live.succeed(&json!({ "tool": "t", "args": number }), 1);
    }
    assert!(redact.0.try_wait().unwrap().is_none(), "it waits for the reader");
    reader.execute_batch("COMMIT").unwrap();
    assert_eq!((redact.wait(), files_with_marker(&service.space)), (0, String::new()));
}

#[test]
fn a_service_prunes_by_its_policys_retention() {
    let service = Service::with_policy("[retention]\nolder_than = '1s'", &[]);
    let worker = service.client(&service.operator);
    let mut run = worker.start(json!({}));
    run.succeed(&json!({ "tool": "t", "args": 1 }), MARKER);
    run.end("succeeded").unwrap();
    crate::support::until("the pruning", || worker.calls(None)[0]["result"] == "[erased]");
}
