use serde_json::{Value, json};

use crate::rig::Service;
use crate::support::{actions, merged, until};

#[test]
fn a_result_comes_back_as_it_was_given() {
    let service = Service::start(&[]);
    let (token, start) = (&service.operator, json!({ "job": "j", "takeover": true }));
    let call = service.in_new_run(token, start.clone(), json!({ "tool": "send", "args": {} }));
    let key = &service.ask("call.begin", call.clone())["idempotency_key"];
    let result = r#"{"z":12345678901234567890123,"a":1.0,"s":"\ud83d\u0000"}"#;
    let finish =
        format!(r#"{{"run_id":{},"idempotency_key":{key},"status":"succeeded","result":{result}}}"#, call["run_id"]);
    service.post(token, "call.finish", format!("\u{feff}{finish}\r\n")).ok();
    let again = service.in_new_run(token, start, json!({ "tool": "send", "args": {} }));
    assert!(service.post(token, "call.begin", again).body.contains(result));
    assert_eq!(service.metric(r#"ledger_verdicts_total{verdict="replay",reason=""}"#), 1.0);
    assert_eq!(service.metric(r#"ledger_requests_total{method="call.begin",code="ok"}"#), 2.0);
}

#[test]
fn an_error_is_a_problem_with_a_fitting_status() {
    let service = Service::start(&[]);
    service.ask("run.start", json!({ "job": "j" }));
    for (method, body, status, code) in [
        ("run.start", r#"{"job":"j"}"#, 409, "run_live"),
        ("run.start", r#"{"job":"#, 400, "invalid_json"),
        ("run.start", r#"{"job":"k","jbo":1}"#, 400, "invalid_params"),
        ("run.start", r#"{"job":"k","authority":{}}"#, 400, "invalid_params"),
        ("run.start", "[]", 400, "invalid_params"),
        ("run.begin", "{}", 404, "unknown_method"),
        ("job.get", r#"{"job":"k"}"#, 404, "not_found"),
        ("a/b", "{}", 404, "not_found"),
        ("batch", r#"{"requests":[]}"#, 400, "invalid_params"),
        ("job.import?workspace=w", "nonsense", 400, "invalid_bundle"),
    ] {
        service.post(&service.operator, method, body).refused(status, code);
    }
    service.send("GET /v1/job.list", &[], "").refused(405, "invalid_request");
}

#[test]
fn an_expired_lease_holds_the_write() {
    let service = Service::start(&[]);
    let send = json!({ "tool": "send", "args": {} });
    let first = service.in_new_run(&service.operator, json!({ "job": "j", "lease_s": 0.2 }), send.clone());
    service.ask("call.begin", first.clone());
    until("the lease to lapse", || service.ask("job.get", json!({ "job": "j" }))["status"] == "crashed");
    let resumed = service.ask("run.start", json!({ "job": "j" }));
    assert_eq!((actions(&resumed), &resumed["lease_s"]), (vec!["send:hold".to_owned()], &json!(60.0)));
    assert_eq!(service.ask("call.begin", merged(send, json!({ "run_id": resumed["run_id"] })))["reason"], "in_doubt");
    service.post(&service.operator, "call.begin", first).refused(409, "run_not_live");
}

#[test]
fn a_batch_is_answered_in_order_up_to_the_first_that_is_not_admitted() {
    let service = Service::start(&[]);
    let start = |job: &str| json!({ "method": "run.start", "params": { "job": job } });
    let requests = [start("a"), start("a"), start("b"), json!({ "method": "job.list", "params": {} }), start("c")];
    let answers = service.ask("batch", json!({ "requests": requests }))["answers"].take();
    let brief =
        |answer: &Value| answer["result"]["job"].as_str().or(answer["error"]["code"].as_str()).unwrap().to_owned();
    assert_eq!(
        answers.as_array().unwrap().iter().map(brief).collect::<Vec<_>>(),
        ["a", "run_live", "b", "invalid_params"]
    );
    service.post(&service.operator, "job.get", json!({ "job": "c" })).refused(404, "not_found");
}

#[test]
fn every_reference_in_the_openapi_document_resolves() {
    let answer = Service::start(&[]).send("GET /openapi.json", &[], "");
    let document = answer.ok();
    let begin = &document["paths"]["/v1/call.begin"]["post"]["requestBody"]["content"]["application/json"]["schema"];
    assert_eq!(begin["required"], json!(["run_id", "tool", "args"]));
    assert!(begin["properties"]["request_id"].is_object());
    let references: Vec<&str> = answer.body.split(r##""$ref":"#"##).skip(1).collect();
    assert!(references.len() > 100);
    for reference in references {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}
