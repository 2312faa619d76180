//! `kill -9` while a ledger is created, pruned or reported on. scripts/campaigns/faults.sh runs the long form.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::home_holds;
use crate::support::Space;
use crate::support::dice::{Dice, setting};

/// Starts `ledger`, and kills it within `window` of the first moment at which `sign` holds.
fn kill_soon_after(space: &Space, args: &[&str], sign: impl Fn() -> bool, window: Duration, dice: &mut Dice) {
    let mut process = space.background(args);
    while !sign() && process.0.try_wait().unwrap().is_none() {}
    std::thread::sleep(window.mul_f64((dice.below(1000) as f64 / 1000.0).powi(2)));
    process.kill();
}

/// Deals kills until enough of them have landed in the middle of the work.
fn until_enough_land(purpose: &str, mut kill: impl FnMut(&mut Dice) -> bool) {
    let (mut dice, wanted) = (Dice::new(purpose), setting("KILLS_INSIDE", 5) as usize);
    let landed = (0..wanted * 100).filter(|_| kill(&mut dice)).take(wanted).count();
    assert_eq!(landed, wanted, "too few kills landed inside {purpose} to show anything");
}

fn names_in(space: &Space, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(space.path(folder)).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

fn call(number: usize) -> Value {
    json!({ "tool": "put", "args": number })
}

fn with_calls(count: usize, result_bytes: usize) -> Space {
    let space = Space::sqlite();
    let mut run = space.start(json!({}));
    (0..count)
        .for_each(|number| _ = run.succeed(&call(number), format!("leaked-{number}{}", "x".repeat(result_bytes))));
    run.end("failed").unwrap();
    drop(run.process.0.stdin.take());
    run.process.wait();
    space
}

const PAY: [&str; 10] = ["run", "job", "--", "ledger", "exec", "--", "sh", "-c", "echo paid >> paid", "sh"];

#[test]
fn a_ledger_whose_creation_is_killed_is_made_by_the_next_start() {
    until_enough_land("a creation", |dice| {
        let space = Space::sqlite();
        let has_draft = || names_in(&space, ".ledger").iter().any(|name| name.starts_with(".new-ledger"));
        kill_soon_after(&space, &["run", "other", "--", "true"], has_draft, Duration::from_millis(10), dice);
        let landed = has_draft();
        space.ledger(&PAY).exits(0);
        assert_eq!(space.read("paid"), "paid\n");
        space.ledger(&["verify"]).exits(0);
        landed
    });
}

#[test]
fn a_migration_that_is_killed_is_made_again_whole() {
    until_enough_land("a migration", |dice| {
        let mut space = Space::sqlite();
        space.write("own.db", "");
        space.env.push(("LEDGER_DB".into(), space.path("own.db").display().to_string()));
        let has_log = || space.path("own.db-wal").exists();
        kill_soon_after(&space, &["run", "other", "--", "true"], has_log, Duration::from_millis(10), dice);
        space.sh("mkdir copy; cp own.db* copy").exits(0);
        let copy = rusqlite::Connection::open(space.path("copy/own.db")).unwrap();
        let landed = copy.query_row("PRAGMA user_version", [], |row| row.get(0)) == Ok(0);
        space.ledger(&PAY).exits(0);
        space.ledger(&["verify"]).exits(0);
        landed
    });
}

#[test]
fn a_prune_that_is_killed_erases_all_of_a_job_or_none_and_the_next_one_finishes() {
    let (full, prune) = (with_calls(40, 20_000), ["prune", "--older-than", "0s"]);
    let copy = || {
        let space = Space::sqlite();
        space.sh(&format!("cp -r '{}' .", full.path(".ledger").display())).exits(0);
        space
    };
    let (timed, began) = (copy(), Instant::now());
    let payloads = timed.json(&prune)["payloads"].take();
    let window = began.elapsed();
    until_enough_land("a prune", |dice| {
        let space = copy();
        let has_log = || space.path(".ledger/runtime_state.db-wal").exists();
        kill_soon_after(&space, &prune, has_log, window, dice);
        let landed = has_log();
        space.ledger(&["verify"]).exits(0);
        let left = space.json(&prune)["payloads"].take();
        assert!(left == payloads || left == 0, "{left} of {payloads}");
        assert!(!home_holds(&space, "leaked-"));
        let mut resumed = space.start(json!({ "job": full.job, "mode": "resume-only" }));
        assert_eq!(resumed.held(&call(7)), "in_doubt");
        landed
    });
}

#[test]
fn a_report_whose_writing_is_killed_is_whole_or_absent_and_its_draft_is_erased_with_the_call() {
    let space = with_calls(30, 100);
    let resume = ["run", &space.job, "--force", "--", "false"];
    until_enough_land("a report", |dice| {
        let drafts = || names_in(&space, ".ledger/drafts").len();
        let before = drafts();
        kill_soon_after(&space, &resume, || drafts() > before, Duration::from_millis(20), dice);
        drafts() > before
    });
    let reports: Vec<_> = names_in(&space, ".ledger").into_iter().filter(|name| name.ends_with(".json")).collect();
    assert!(!reports.is_empty());
    for name in reports {
        serde_json::from_str::<Value>(&space.read(&format!(".ledger/{name}"))).unwrap();
    }
    space.ledger(&resume).exits(1);
    space.ledger(&["redact", space.calls(None)[0]["idempotency_key"].as_str().unwrap()]).exits(0);
    assert_eq!(names_in(&space, ".ledger/drafts"), [""; 0]);
    space.ledger(&["verify"]).exits(0);
}
