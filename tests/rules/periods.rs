//! `ledger run --every`. The two time zones are 26 hours apart, so they are never on the same day.

use crate::support::{Done, Space};

const EARLIER: &str = "<-12>12";
const LATER: &str = "<+14>-14";

fn nightly() -> Space {
    let space = Space::new();
    space.write(
        "job.sh",
        "set -e\nledger exec --effect once -- sh -c 'echo $LEDGER_PERIOD >> log'\nledger exec -- test -e go",
    );
    space
}

fn run_in(space: &Space, zone: &str) -> Done {
    Done::of(space.command(&["run", &space.job, "--every", "day", "--", "sh", "job.sh"]).env("TZ", zone))
}

#[test]
fn a_period_resumes_until_it_is_done() {
    let space = nightly();
    run_in(&space, EARLIER).exits(1);
    run_in(&space, EARLIER).exits(1).says("resuming job");
    space.write("go", "");
    space.ledger(&["resume", &space.job]).exits(0);
    run_in(&space, EARLIER).exits(0).says("nothing was started");
    assert_eq!(space.read("log").lines().count(), 1);
}

#[test]
fn a_new_period_does_its_own_work_and_reports_what_the_last_left_open() {
    let space = nightly();
    run_in(&space, EARLIER).exits(1);
    let first = format!("{}@{}", space.job, space.read("log").trim());
    run_in(&space, LATER).exits(1).says(&format!("the period {first} is unfinished: failed"));
    let second = format!("{}@{}", space.job, space.read("log").lines().nth(1).unwrap());
    assert_ne!(first, second);
    space
        .ledger(&["status", &space.job])
        .exits(0)
        .says(&format!("Job {second}: failed"))
        .says(&format!("resume {first}"));
    assert_eq!(space.calls(None)[0]["job"], second);
    space.write("go", "");
    space.ledger(&["resume", &first]).exits(0);
    assert!(!space.ledger(&["resume", &space.job]).exits(0).stderr.contains(&first));
    assert_eq!(space.read("log").lines().count(), 2);
}

#[test]
fn a_call_in_doubt_is_reported_even_after_a_later_success() {
    let space = Space::new();
    space.write("job.sh", "ledger exec --effect once -- sh -c 'echo x >> log; test -e go'");
    run_in(&space, EARLIER).exits(1);
    space.write("go", "");
    run_in(&space, LATER).exits(0).says("1 in doubt");
    run_in(&space, LATER).exits(0).says("1 in doubt");
}

#[test]
fn the_bare_name_means_the_latest_period_of_a_job_that_once_had_none() {
    let space = nightly();
    space.ledger(&["run", &space.job, "--", "true"]).exits(0);
    run_in(&space, LATER).exits(1);
    assert_eq!(space.json(&["status", &space.job])["status"], "failed");
}
