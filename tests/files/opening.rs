use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::support::{Done, Space};
use crate::{recorded_job, sql};

#[test]
fn a_newer_foreign_or_damaged_file_is_refused_by_name_and_left_untouched() {
    type Spoil = fn(&Space);
    let cases: [(Spoil, &str); 5] = [
        (|space| sql(space, "PRAGMA user_version = 99"), "newer_format"),
        (|space| sql(space, "PRAGMA application_id = 7"), "foreign_file"),
        (|space| std::fs::write(space.db(), "not a database, but somebody's notes").unwrap(), "damaged"),
        (|space| std::fs::write(space.db(), "").unwrap(), "damaged"),
        (|space| std::fs::write(space.db(), &std::fs::read(space.db()).unwrap()[..6000]).unwrap(), "damaged"),
    ];
    for (spoil, code) in cases {
        let space = recorded_job();
        spoil(&space);
        let before = std::fs::read(space.db()).unwrap();
        space.ledger(&["run", "other", "--", "touch", "ran"]).exits(1).says(code).says("runtime_state.db");
        assert_eq!(space.refusal(serde_json::json!({})), code);
        assert!(std::fs::read(space.db()).unwrap() == before && !space.path("ran").exists(), "{code}");
    }
}

#[test]
fn sixty_four_processes_create_and_use_one_ledger_at_once() {
    let space = Space::sqlite();
    std::fs::remove_dir(space.path(".ledger")).unwrap();
    let racer = |number| {
        space.background(&["run", &format!("job-{number}"), "--", "ledger", "exec", "--", "sh", "-c", "echo x >> log"])
    };
    let racers: Vec<_> = (0..64).map(racer).collect();
    assert!(racers.into_iter().all(|mut racer| racer.wait() == 0));
    assert_eq!(space.read("log").len(), 128);
    space.ledger(&["verify"]).exits(0).says("64 jobs");
}

#[test]
fn the_home_is_announced_private_ignored_by_git_and_found_from_below() {
    let space = Space::sqlite();
    std::fs::remove_dir(space.path(".ledger")).unwrap();
    assert_eq!(space.json(&["query"])["calls"], serde_json::json!([]));
    assert!(!space.path(".ledger").exists(), "looking creates nothing");
    space.sh("umask 0; ledger run a -- false; mkdir sub; cd sub; ledger resume a").exits(1).says("created");
    assert_eq!(space.sh("find .ledger -perm /077; ls -A sub").stdout, "");
    assert_eq!(space.read(".ledger/.gitignore"), "*\n");
}

#[test]
fn plain_sqlite_reads_runs_and_calls_as_text() {
    let space = recorded_job();
    let query = "SELECT c.idempotency_key || ' ' || c.tool || ' ' || c.status || ' ' || r.job || ' ' || r.status
                 FROM tool_calls c JOIN runs r USING (run_id) WHERE c.tool = 'test'";
    let row: String = rusqlite::Connection::open(space.db()).unwrap().query_row(query, [], |row| row.get(0)).unwrap();
    assert_eq!(
        row,
        format!(
            "{} test failed {} failed",
            space.calls(Some("failed"))[0]["idempotency_key"].as_str().unwrap(),
            space.job
        )
    );
}

#[test]
fn a_read_only_folder_is_named_and_nothing_runs() {
    let space = Space::sqlite();
    std::fs::copy(crate::support::LEDGER, space.path("ledger")).unwrap();
    std::fs::remove_dir(space.path(".ledger")).unwrap();
    std::fs::set_permissions(space.path(""), std::fs::Permissions::from_mode(0o555)).unwrap();
    let mut command = space.program(
        "sh",
        &["-c", "for try in 1 2 3 4 5; do ./ledger run a -- echo ran; s=$?; [ $s = 126 ] || exit $s; sleep 1; done"],
    );
    if rustix::process::geteuid().is_root() {
        command.uid(65534);
    }
    assert_eq!(Done::of(&mut command).exits(1).says("read_only").says(".ledger").stdout, "");
    std::fs::set_permissions(space.path(""), std::fs::Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn when_the_ledger_cannot_grow_no_tool_runs_unrecorded_and_the_job_resumes_later() {
    let space = Space::sqlite();
    space.write("job.sh", "set -e\nfor n in $(seq 40); do ledger exec -- sh -c \"echo $n >> log\"; done");
    let full = space.sh(&format!("trap '' XFSZ; ulimit -f 600; ledger run {} -- sh job.sh", space.job));
    assert!(full.code != 0 && full.stderr.contains("free space") && !full.stderr.contains("panicked"), "{full:?}");
    let effects = space.read("log").lines().count();
    assert!((1..40).contains(&effects) && space.calls(None).len() >= effects);
    for call in space.calls(Some("in_doubt")) {
        let happened = space.calls(None).len() == effects;
        let action = if happened { &["adopt", "--stdout", ""][..] } else { &["rerun"] };
        space
            .ledger(&[&["resolve", call["idempotency_key"].as_str().unwrap(), "--reason", "the log"], action].concat())
            .exits(0);
    }
    space.ledger(&["resume", &space.job]).exits(0);
    assert_eq!(space.read("log"), space.sh("seq 40").stdout);
    space.ledger(&["verify"]).exits(0);
}

#[test]
fn a_process_stops_writing_once_a_newer_release_has_migrated_the_file() {
    let space = Space::sqlite();
    let mut harness = space.start(serde_json::json!({}));
    sql(&space, "PRAGMA user_version = 99");
    let refusal = harness.in_run("call.begin", serde_json::json!({ "tool": "send", "args": {} }));
    assert_eq!(refusal.unwrap_err(), "newer_format");
}
