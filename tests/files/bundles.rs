use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tool_ledger::model::Digest;

use crate::recorded_job;
use crate::support::Space;

#[test]
fn an_imported_job_resumes_elsewhere_with_the_same_keys_and_files() {
    let (source, mut target) = (recorded_job(), Space::sqlite());
    target.job.clone_from(&source.job);
    let bundle = target.path("job.bundle");
    source.ledger(&["export", &source.job, "-o", bundle.to_str().unwrap()]).exits(0).says("secret");
    assert_eq!(bundle.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    target.ledger(&["import", "job.bundle"]).exits(0).says("sh job.sh");
    target.ledger(&["import", "job.bundle"]).exits(1).says("already_exists");
    target.write("job.sh", source.read("job.sh"));
    target.write("go", "");
    target.ledger(&["resume", &target.job]).exits(0);
    assert_eq!((target.read("out.txt"), target.read("log")), ("made\n".into(), String::new()));
    assert!(target.read("numbers") == source.read("numbers"));
    let keys =
        |space: &Space| space.calls(None).into_iter().map(|call| call["idempotency_key"].clone()).collect::<Vec<_>>();
    assert_eq!(keys(&target), keys(&source));
    target.ledger(&["verify"]).exits(0);
}

/// The bundle with a closing digest that fits, as a forger would make it.
fn resealed(bundle: &str) -> String {
    let body = &bundle[..bundle.trim_end().rfind('\n').unwrap() + 1];
    format!("{body}{}\n", json!({ "end": { "sha256": Digest::of(body) } }))
}

#[test]
fn a_damaged_or_hostile_bundle_changes_nothing() {
    let (source, target) = (recorded_job(), Space::sqlite());
    let bundle = source.ledger(&["export", &source.job, "-o", "-"]).exits(0).stdout;
    let run_id = source.json(&["status", &source.job])["runs"][0]["run_id"].take();
    let without =
        |start: &str| bundle.split_inclusive('\n').filter(|line| !line.starts_with(start)).collect::<String>();
    let first_call = bundle.lines().find(|line| line.starts_with("{\"call\"")).unwrap();
    for spoiled in [
        String::new(),
        "PK\u{3}\u{4}".to_owned(),
        bundle[..bundle.len() / 2].to_owned(),
        without("{\"end\""),
        bundle.replace("made", "fake"),
        resealed(&bundle.replace("made", "fake")),
        resealed(&bundle.replace("\"status\":\"failed\",\"effect\"", "\"status\":\"succeeded\",\"effect\"")),
        resealed(&bundle.replace("{\"path\":\"out.txt\",\"content\"", "{\"path\":\"../out.txt\",\"content\"")),
        resealed(&bundle.replace(run_id.as_str().unwrap(), "../../escape")),
        resealed(&bundle.replace(first_call, &format!("{first_call}\n{first_call}"))),
        resealed(&without("{\"blob\"")),
        resealed(&without("{\"call\"")),
    ] {
        assert!(spoiled != bundle);
        target.write("bundle", &spoiled);
        target.ledger(&["import", "bundle"]).exits(1).says("invalid_bundle");
        assert_eq!(target.json(&["status"])["jobs"], json!([]));
    }
    target.write("bundle", bundle.replace('\n', "\r\n"));
    target.ledger(&["import", "bundle"]).exits(0);
}

#[test]
fn a_file_is_never_restored_through_a_link_out_of_the_workspace() {
    let (space, outside) = (Space::sqlite(), tempfile::tempdir().unwrap());
    let step = "ledger exec --output d/f -- sh -c 'mkdir d; echo x > d/f'; false";
    space.ledger(&["run", &space.job, "--", "sh", "-c", step]).exits(1);
    space.sh(&format!("rm -r d; ln -s {} d", outside.path().display())).exits(0);
    space.ledger(&["resume", &space.job]).exits(75).says("out of the workspace");
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_backup_under_load_holds_all_that_was_acknowledged() {
    let space = Space::sqlite();
    let mut run = space.start(json!({}));
    let mut done = 0;
    for copy in ["one.db", "two copy.db"] {
        let (acknowledged, mut backup) = (done, space.background(&["backup", copy]));
        while backup.0.try_wait().unwrap().is_none() {
            run.succeed(&json!({ "tool": "put", "args": done }), "x".repeat(500));
            done += 1;
        }
        assert_eq!((backup.wait(), space.path(copy).metadata().unwrap().permissions().mode() & 0o777), (0, 0o600));
        space.ledger(&["--db", copy, "verify"]).exits(0);
        assert!(
            space.json(&["--db", copy, "status", &space.job])["counts"]["succeeded"].as_u64().unwrap() >= acknowledged
        );
    }
    space.ledger(&["backup", ".ledger/runtime_state.db"]).exits(1).says("already_exists");
}
