//! `ledger run --wait`, `--if-live wait` and `ledger events --follow`.

use std::fs::File;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Space, Spawned, until};
use crate::{call, none};

/// Starts `ledger`, with its output in the files `out` and `err`.
fn spawn(space: &Space, args: &[&str]) -> Spawned {
    let [out, err] = ["out", "err"].map(|name| File::create(space.path(name)).unwrap());
    space.spawn(space.command(args).stdout(out).stderr(err))
}

/// The call that its nth wait is about.
fn awaited(space: &Space, number: usize) -> String {
    let nth = || Some(space.read("err").split("decision about call ").nth(number)?.split_once(';')?.0.to_owned());
    until("it to wait", || nth().is_some());
    nth().unwrap()
}

fn decide(space: &Space, key: &str, action: &str) {
    space.ledger(&["resolve", key, action, "--reason", "checked"]).exits(0);
}

#[test]
fn a_run_waits_at_each_hold_and_goes_on() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'pay'\napproval = true");
    let script = "set -e; ledger exec -- sh -c 'echo first >> done'
        for n in 1 2; do ledger exec --tool pay -- sh -c \"echo pay-$n >> done\"; done";
    let mut run = spawn(&space, &["run", &space.job, "--turn", "m1", "--wait", "--", "sh", "-c", script]);
    for number in [1, 2] {
        decide(&space, &awaited(&space, number), "approve");
    }
    assert_eq!((run.wait(), &*space.read("done")), (0, "first\npay-1\npay-2\n"), "{}", space.read("err"));
    let turns = space.json(&["status", &space.job])["runs"].as_array().unwrap().clone();
    assert_eq!(Vec::from_iter(turns.iter().map(|run| &run["turn"])), ["m1"; 3]);
}

#[test]
fn ctrl_c_ends_the_wait_and_a_resume_takes_it_up_again() {
    let space = Space::new();
    space.write("plan.toml", "[[step]]\nid = 'pay'\nrun = 'echo paid >> done'\napproval = true");
    let mut run = spawn(&space, &["run", &space.job, "--wait", "--plan", "plan.toml"]);
    awaited(&space, 1);
    run.signal_group(Signal::INT);
    assert!(run.wait() == 130 && space.read("err").contains("stopped waiting"), "{}", space.read("err"));
    assert_eq!(space.json(&["status", &space.job])["status"], "interrupted");

    let mut resume = spawn(&space, &["resume", &space.job, "--wait"]);
    decide(&space, &awaited(&space, 1), "approve");
    assert_eq!((resume.wait(), &*space.read("done")), (0, "paid\n"));
}

#[test]
fn a_resume_waits_for_a_call_that_a_crash_left_in_doubt() {
    let space = Space::new();
    let script = "ledger exec -- sh -c 'echo sent >> done; sleep 60' && echo after >> done";
    let mut run = space.background(&["run", &space.job, "--", "sh", "-c", script]);
    until("the command to act", || !space.read("done").is_empty());
    run.kill();
    space.ledger(&["resume", &space.job]).exits(75);
    let mut resume = spawn(&space, &["resume", &space.job, "--wait"]);
    space.ledger(&["resolve", &awaited(&space, 1), "adopt", "--stdout", "", "--reason", "checked"]).exits(0);
    assert_eq!((resume.wait(), &*space.read("done")), (0, "sent\nafter\n"));
}

#[test]
fn a_diverged_call_that_its_decision_removes_counts_as_decided() {
    let space = Space::new();
    let args = ["run", &space.job, "--wait", "--", "sh", "job.sh"];
    space.write("job.sh", "ledger exec -- touch a; exit 1");
    space.ledger(&args).exits(1);
    space.write("job.sh", "echo started >> starts; ledger exec -- touch b");
    let mut run = spawn(&space, &args);
    let key = awaited(&space, 1);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(space.read("starts"), "started\n");
    decide(&space, &key, "same");
    assert!(run.wait() == 0 && !space.path("b").exists(), "{}", space.read("err"));
}

#[test]
fn a_run_waits_for_a_ledger_wide_key_that_another_job_is_executing() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'pay'\neffect = 'once'\nscope = 'ledger'");
    let pay = "echo paid >> done; until [ -e go ]; do sleep 0.05; done";
    let command = ["--wait", "--", "ledger", "exec", "--tool", "pay", "--key", &space.job, "--", "sh", "-c", pay];
    let mut first = space.background(&[&["run", &format!("{}-a", space.job)], &command[..]].concat());
    until("the command to act", || !space.read("done").is_empty());
    let mut second = spawn(&space, &[&["run", &space.job], &command[..]].concat());
    awaited(&space, 1);
    space.write("go", "");
    assert_eq!((first.wait(), second.wait(), &*space.read("done")), (0, 0, "paid\n"));
}

#[test]
fn a_turn_waits_for_the_live_one_if_it_is_asked_to() {
    let space = Space::new();
    let mut live = space.start(json!({ "turn": "m1" }));
    let args = ["run", &space.job, "--turn", "m2", "--label", "user=ana=1", "--if-live", "wait", "--", "touch", "done"];
    let mut run = spawn(&space, &args);
    until("it to wait", || space.read("err").contains("waiting for it to end"));
    live.end("succeeded").unwrap();
    assert!(run.wait() == 0 && space.path("done").exists());
    space.ledger(&["run", &space.job, "--label", "user", "--", "true"]).exits(2).says("NAME=VALUE");
}

#[test]
fn a_follower_prints_events_as_they_come_and_can_go_on_from_its_cursor() {
    let space = Space::new();
    let mut run = space.start(none());
    let args = ["events", &space.job, "--type", "call.finish,run.end", "--format", "jsonl"];
    let mut follower = spawn(&space, &[&args[..], &["--follow"]].concat());
    run.succeed(&call("put", none()), 1);
    until("the event", || space.read("out").ends_with('\n'));
    follower.signal_group(Signal::INT);
    assert_eq!(follower.wait(), 130);
    let event: Value = serde_json::from_str(&space.read("out")).unwrap();
    assert_eq!((&event["type"], &event["job"]), (&json!("call.finish"), &json!(space.job)));

    run.end("succeeded").unwrap();
    let rest = space.ledger(&[&args[..], &["--cursor", event["next_cursor"].as_str().unwrap()]].concat()).exits(0);
    assert_eq!(serde_json::from_str::<Value>(&rest.stdout).unwrap()["type"], "run.end");
    space.ledger(&["events", "--follow", "--format", "json"]).exits(2).says("jsonl");
}

#[test]
fn the_table_of_all_jobs_names_each_job() {
    let space = Space::sqlite();
    for job in ["first-job", "second-job"] {
        space.ledger(&["run", job, "--", "true"]).exits(0);
    }
    let table = space.ledger(&["events", "--type", "run.end"]).exits(0).says("first-job").says("second-job");
    assert_eq!(table.stdout.lines().count(), 3);
}
