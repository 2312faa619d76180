use serde_json::json;

use crate::support::{Space, actions};
use crate::{call, none, with_effect};

#[test]
fn of_harnesses_that_race_to_resume_one_wins() {
    let space = Space::new();
    space.start(none()).crash();
    let mut racers: Vec<_> = (0..6).map(|_| space.rpc()).collect();
    let request =
        format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": "run.start", "params": { "job": space.job } }));
    racers.iter_mut().for_each(|racer| racer.write(request.as_bytes()));
    let answers: Vec<String> = racers.iter_mut().map(|racer| racer.read_line()).collect();
    assert_eq!(answers.iter().filter(|answer| answer.contains("run_live")).count(), 5, "{answers:?}");
}

#[test]
fn a_stopped_owner_is_live_and_is_fenced_off_by_a_takeover() {
    use rustix::process::Signal;
    let space = Space::new();
    let mut old = space.start(none());
    old.process.signal(Signal::STOP);
    assert_eq!(space.refusal(json!({ "force": true })), "run_live");
    let _new = space.start(json!({ "takeover": true }));
    old.process.signal(Signal::CONT);
    assert_eq!(old.in_run("call.begin", call("send", none())).unwrap_err(), "run_not_live");
    assert_eq!(old.end("succeeded").unwrap_err(), "run_not_live");
    space.ledger(&["events", &space.job]).says("run.takeover");
}

#[test]
fn a_job_that_succeeded_is_never_skipped_in_silence() {
    let space = Space::new();
    let send = call("send", none());
    let mut first = space.start(json!({ "config": 1 }));
    first.succeed(&send, 1);
    first.end("succeeded").unwrap();
    assert_eq!(space.refusal(json!({ "config": 2 })), "config_mismatch");
    assert_eq!(space.refusal(json!({ "config": 1, "force": true })), "already_succeeded");
    let mut skipped = space.start(json!({ "config": 1.0, "if_done": "skip" }));
    skipped.receipt(&send);
    skipped.end("succeeded").unwrap();
    let mut again = space.start(json!({ "config": 2, "if_done": "again" }));
    again.succeed(&send, 2);
    let job = space.json(&["status", &space.job]);
    assert_eq!((job["runs"].as_array().unwrap().len(), &job["counts"]["succeeded"]), (3, &json!(1)));
}

#[test]
fn a_clean_start_accounts_for_what_it_leaves_behind() {
    let space = Space::new();
    let mut first = space.start(none());
    first.execute(&with_effect("look", "read"));
    first.execute(&call("pay", none()));
    first.crash();
    assert_eq!(space.refusal(json!({ "mode": "clean" })), "unreconciled");
    assert!(actions(&space.json(&["status", &space.job])).is_empty(), "a refusal changes nothing");
    assert_eq!(actions(&space.start(json!({ "mode": "clean", "force": true })).started), ["look:skip", "pay:skip"]);
    space.ledger(&["events", &space.job]).says("run.force");
}

#[test]
fn a_changed_config_is_refused_by_the_name_of_the_field() {
    let space = Space::new();
    space.start(json!({ "config": { "llm": { "model": "a", "n": 1 } } })).crash();
    let params = json!({ "job": space.job, "config": { "llm": { "n": 1, "model": "b" } } });
    assert!(
        space
            .rpc()
            .ask_raw("run.start", &params.to_string())
            .contains("differs from the previous run's in: llm.model\\n")
    );
}

#[test]
fn the_class_of_a_failure_decides_whether_the_job_resumes() {
    for (class, retryable, resumes) in [
        ("graph", None, false),
        ("workspace", None, false),
        ("execution", Some(false), false),
        ("execution", None, true),
        ("system", Some(false), true),
    ] {
        let space = Space::new();
        let mut run = space.start(none());
        run.succeed(&call("send", none()), 1);
        run.in_run(
            "run.end",
            json!({ "status": "failed", "failure": { "class": class, "message": "m", "retryable": retryable } }),
        )
        .unwrap();
        assert_eq!(space.try_start(none()).err().as_deref(), (!resumes).then_some("not_resumable"), "{class}");
    }
}

#[test]
fn progress_resets_the_bound_on_retries() {
    let space = Space::new();
    let bounded = json!({ "max_retries": 2 });
    for progress in [false, false, true, false, false] {
        let mut run = space.start(bounded.clone());
        if progress {
            run.succeed(&call("step", none()), 1);
        }
        run.crash();
    }
    assert_eq!(space.refusal(bounded), "retries_exhausted");
    space.start(json!({ "max_retries": 2, "force": true }));
}

#[test]
fn a_job_is_found_by_its_exact_name_and_no_other() {
    let space = Space::new();
    let (odd, escaped) = (format!("{}\u{202e}", space.job), format!(r"{}\u202e", space.job));
    let mut run = space.start(json!({ "job": odd }));
    assert_eq!(space.start(json!({ "job": escaped })).started["retry_count"], 0);
    assert_eq!(run.ask("job.get", json!({ "job": format!("{odd}\0") })).unwrap_err(), "not_found");
}

#[test]
fn closing_the_input_counts_as_a_crash() {
    let space = Space::new();
    let mut run = space.start(json!({ "style": "continue", "provider_session_id": "c-1" }));
    drop(run.process.0.stdin.take());
    assert_eq!(run.process.wait(), 0);
    let next = space.start(none());
    assert_eq!((&next.started["style"], &next.started["provider_session_id"]), (&json!("continue"), &json!("c-1")));
    assert_eq!(space.json(&["status", &space.job])["runs"][0]["status"], "crashed");
}
