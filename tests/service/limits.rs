//! Refusals under pressure, grouped commits and the drain.

use std::io::Read;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{Pending, Service, bearer};
use crate::support::until;

fn begin_start(service: &Service, job: u32) -> Pending {
    service.begin_post(&service.operator, "run.start", json!({ "job": format!("job-{job}") }))
}

fn head(service: &Service, framing: &str) -> String {
    format!("POST /v1/call.finish HTTP/1.1\r\nHost: x\r\n{}\r\n{framing}\r\n\r\n", bearer(&service.operator))
}

#[test]
fn a_body_that_is_too_long_is_refused_unread() {
    let service = Service::start(&[]);
    service.open(&head(&service, "Content-Length: 99999999999")).answer().refused(413, "too_large");

    let small = Service::start(&["--max-body", "2048"]);
    let unending = format!("{}1000\r\n{}\r\n", head(&small, "Transfer-Encoding: chunked"), " ".repeat(0x1000));
    small.open(&unending).answer().refused(413, "too_large");
    let client = small.client(&small.operator);
    let large = json!({ "tool": "send", "args": "x".repeat(8 << 20) });
    assert_eq!(client.start(json!({})).in_run("call.begin", large), Err("too_large".into()));
}

#[test]
fn a_caller_that_stalls_is_let_go() {
    let service = Service::start(&["--timeout", "3"]);
    let mut half_a_head = service.open("POST /v1/job.list HTTP/1.1\r\n");
    let half_a_body = service.open(&format!("{}{{", head(&service, "Content-Length: 2")));
    assert_eq!(
        half_a_body.answer().refused(400, "invalid_request")["message"],
        "the request did not arrive within 3 s"
    );
    half_a_head.0.read_to_end(&mut Vec::new()).unwrap();
}

/// A service with a checkpoint of 12 MiB, and the params that fetch it.
fn with_a_large_answer(flags: &[&str]) -> (Service, Value) {
    let service = Service::start(flags);
    let state = json!({ "state": "x".repeat(12 << 20) });
    let saved = service.ask("run.checkpoint", service.in_new_run(&service.operator, json!({ "job": "j" }), state));
    (service, json!({ "checkpoint_id": saved["checkpoint_id"], "reveal": true }))
}

/// Reads only the status.
fn stall_on(service: &Service, fetch: &Value) -> (String, Pending) {
    let (mut reader, mut start) = (service.begin_post(&service.operator, "checkpoint.get", fetch), [0; 12]);
    reader.0.read_exact(&mut start).unwrap();
    (String::from_utf8_lossy(&start[9..]).into_owned(), reader)
}

fn is_cut_off(reader: &mut Pending) -> bool {
    let mut rest = Vec::new();
    _ = reader.0.read_to_end(&mut rest);
    rest.len() < 12 << 20
}

#[test]
fn unread_answers_share_a_budget_and_give_way_to_a_caller_that_reads() {
    let (service, fetch) = with_a_large_answer(&["--timeout", "600"]);
    let mut stalled = Vec::new();
    until("fourteen answers to be begun", || {
        stalled.extend(Some(stall_on(&service, &fetch)).filter(|(status, _)| status == "200"));
        stalled.len() == 14
    });
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(service.ask("checkpoint.get", fetch)["state"].as_str().unwrap().len(), 12 << 20);
    // Ten fit into 128 MiB, and the last caller's was one of them.
    assert_eq!(stalled.iter_mut().map(|(_, reader)| is_cut_off(reader)).filter(|&is_cut| !is_cut).count(), 9);
}

#[test]
fn a_caller_that_stops_reading_is_let_go() {
    let (service, fetch) = with_a_large_answer(&["--timeout", "4"]);
    let (status, mut reader) = stall_on(&service, &fetch);
    std::thread::sleep(std::time::Duration::from_secs(6));
    assert!(status == "200" && is_cut_off(&mut reader));
}

#[test]
fn a_full_queue_refuses_at_once_and_reads_go_on() {
    let service = Service::start(&["--max-queue", "2"]);
    let stall = service.stall();
    let waiting = [begin_start(&service, 1), begin_start(&service, 2)];
    service.until_queued(2);
    let refusal = begin_start(&service, 3).answer();
    refusal.refused(503, "busy");
    assert_eq!(refusal.header("retry-after"), "1");
    assert_eq!(service.ask("job.list", json!({}))["jobs"], json!([]));
    drop(stall);
    waiting.into_iter().for_each(|request| _ = request.answer().ok());
    assert_eq!(begin_start(&service, 3).answer().ok()["retry_count"], 0);
}

#[test]
fn a_write_that_times_out_is_safe_to_send_again() {
    let service = Service::start(&["--timeout", "3"]);
    let start = || service.post(&service.operator, "run.start", json!({ "job": "j", "request_id": "one" }));
    let stall = service.stall();
    start().refused(503, "unavailable");
    drop(stall);
    until("the start to be answered", || start().status == 200);
    assert_eq!(service.ask("job.get", json!({ "job": "j" }))["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn requests_that_wait_together_share_a_commit_and_each_gets_its_own_answer() {
    let service = Service::start(&[]);
    let run = service.in_new_run(&service.operator, json!({ "job": "files" }), json!({}));
    let checkpoint = json!({ "run_id": run["run_id"], "state": 1, "outputs": ["f"], "evidence": {} });
    let stall = service.stall();
    let mut waiting: Vec<Pending> = (0..10).map(|job| begin_start(&service, job)).collect();
    service.until_queued(10);
    let request = json!({ "method": "run.checkpoint", "params": checkpoint });
    let needy = service.begin_post(&service.operator, "batch", json!({ "requests": [request, request] }));
    service.until_queued(11);
    waiting.extend((10..20).map(|job| begin_start(&service, job)));
    service.until_queued(21);
    drop(stall);
    for (job, request) in waiting.into_iter().enumerate() {
        assert_eq!(request.answer().ok()["job"], format!("job-{job}"));
    }
    let answers = needy.answer().ok()["answers"].take();
    assert_eq!((&answers[0]["error"]["code"], answers.get(1)), (&json!("needs_evidence"), None));
    // The first start, those that met the stall, and the rest on either side of the batch.
    assert!(service.metric("ledger_commit_requests_count") <= 4.0);
}

#[test]
fn sigterm_answers_what_is_under_way_and_takes_no_more() {
    let mut service = Service::start(&[]);
    let _idle = service.open("");
    let stall = service.stall();
    let waiting = begin_start(&service, 1);
    service.until_queued(1);
    service.process.signal(Signal::TERM);
    until("the port to close", || TcpStream::connect(&service.address).is_err());
    drop(stall);
    let started = waiting.answer().ok();
    assert_eq!(service.process.wait(), 0);
    assert!(!service.space.read("err").contains("not answered"));
    assert_eq!(service.space.json(&["status", "job-1"])["runs"][0]["run_id"], started["run_id"]);
}

#[test]
fn outcomes_whose_callers_timed_out_keep_their_share_of_memory_and_are_still_recorded() {
    let service = Service::start(&["--timeout", "6", "--max-body", "60000000"]);
    let begin = service.in_new_run(&service.operator, json!({ "job": "j" }), json!({ "tool": "send", "args": 1 }));
    let key = service.ask("call.begin", begin.clone())["idempotency_key"].take();
    let stall = service.stall();
    let _first_in_line = begin_start(&service, 0);
    service.until_queued(1);
    let finish = json!({ "run_id": begin["run_id"], "idempotency_key": key, "status": "succeeded" });
    let padded = format!("{finish}{}", " ".repeat(50_000_000));
    // The third does not fit into the 128 MiB that all bodies share.
    for _ in 0..2 {
        service.post(&service.operator, "call.finish", &padded).refused(503, "unavailable");
    }
    service.post(&service.operator, "call.finish", &padded).refused(503, "busy");
    drop(stall);
    until("the outcome to be recorded", || service.ask("job.get", json!({ "job": "j" }))["counts"]["succeeded"] == 1);
}

#[test]
fn a_writer_that_is_stuck_does_not_keep_the_service_from_stopping() {
    let mut service = Service::start(&["--timeout", "1"]);
    let _stall = service.stall();
    let _pending = begin_start(&service, 0);
    service.until_queued(1);
    let began = std::time::Instant::now();
    service.process.signal(Signal::TERM);
    assert_eq!(service.process.wait(), 0);
    assert!(began.elapsed().as_secs() < 40, "it waited out SQLite's lock");
}
