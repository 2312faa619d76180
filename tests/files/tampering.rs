use crate::{recorded_job, sql};

#[test]
fn verify_names_each_kind_of_tampering() {
    let space = recorded_job();
    space.ledger(&["verify"]).exits(0).says("head ");
    let sound = std::fs::read(space.db()).unwrap();
    let last = |table| format!("(SELECT max(id) FROM {table})");
    for (edit, finding) in [
        ("UPDATE events SET at = at + 1 WHERE id % 4294967296 = 3".to_owned(), "event 3 (call.finish) was edited"),
        ("UPDATE events SET type = 'x' WHERE id % 4294967296 = 3".into(), "event 3 is corrupted"),
        ("UPDATE events SET detail = replace(detail, 'rerun', 'adopt')".into(), "(call.decision) was edited"),
        ("DELETE FROM events WHERE id % 4294967296 = 2".into(), "event 2 was removed"),
        (format!("DELETE FROM events WHERE id = {}", last("events")), "was removed"),
        ("UPDATE events SET payload = replace(payload, 'made', 'fake')".into(), "fails its digest"),
        ("UPDATE events SET payload = NULL WHERE id % 4294967296 = 3".into(), "the payload of event 3"),
        ("UPDATE tool_calls SET status = 'succeeded' WHERE tool = 'test'".into(), "was edited or added"),
        ("UPDATE tool_calls SET status = 'fine' WHERE tool = 'test'".into(), "is corrupted"),
        ("UPDATE tool_calls SET tool = 'ls' WHERE tool = 'test'".into(), "was edited or added"),
        ("UPDATE tool_calls SET run_id = 'other'".into(), "was edited or added"),
        ("UPDATE tool_calls SET idempotency_key = lower(hex(randomblob(32)))".into(), "was edited or added"),
        ("DELETE FROM tool_calls WHERE tool = 'test'".into(), "call number 3"),
        ("UPDATE runs SET status = 'succeeded'".into(), "was edited or added"),
        ("UPDATE runs SET job = 'other'".into(), "names another job"),
        ("DELETE FROM runs WHERE id % 4294967296 = 1".into(), "run number 1"),
        (format!("DELETE FROM runs WHERE id = {}", last("runs")), "lacks its run"),
        ("DELETE FROM job_headers".into(), "own row was removed"),
        (
            "UPDATE job_headers SET state = replace(state, '\"failed\":1', '\"failed\":0')".into(),
            "own row does not match",
        ),
        ("UPDATE blobs SET bytes = 'x' WHERE length(bytes) > 1000".into(), "the stored output of call"),
        ("DELETE FROM blobs WHERE length(bytes) < 1000".into(), "output file out.txt"),
        ("UPDATE events SET payload = replace(payload, 'two', 'ten')".into(), "its state does not match"),
        (
            "UPDATE checkpoints SET detail = replace(detail, '\"epoch\":0', '\"epoch\":5')".into(),
            "its record was changed",
        ),
        ("DELETE FROM checkpoints".into(), "it was removed"),
    ] {
        sql(&space, &edit);
        let found = space.ledger(&["verify"]);
        assert!(found.code == 1 && found.stdout.contains(finding), "{edit}: {found:#?}");
        std::fs::write(space.db(), &sound).unwrap();
    }
}

#[test]
fn a_head_kept_elsewhere_shows_a_rollback() {
    let space = recorded_job();
    let earlier = std::fs::read(space.db()).unwrap();
    let head = |space: &crate::Space| space.json(&["verify"])["jobs"][0]["head"].as_str().unwrap().to_owned();
    let old_head = head(&space);
    space.ledger(&["resume", &space.job]).exits(1);
    let new_head = head(&space);
    space.ledger(&["verify", "--head", &old_head, "--head", &new_head]).exits(0);
    std::fs::write(space.db(), earlier).unwrap();
    space.ledger(&["verify", "--head", &new_head]).exits(1).says("is in no chain");
}

#[test]
fn a_corrupt_receipt_is_never_replayed_and_a_corrupt_checkpoint_never_resumed() {
    for edit in [
        "UPDATE events SET payload = replace(payload, 'made\\n', 'fake')",
        "UPDATE blobs SET bytes = 'x' WHERE length(bytes) > 1000",
    ] {
        let space = recorded_job();
        sql(&space, edit);
        let held = space.ledger(&["resume", &space.job]).exits(75).says("fails its digest");
        assert!(!held.stdout.contains("fake") && space.read("log") == "x\n");
    }
    for (edit, fault) in [
        ("UPDATE events SET payload = replace(payload, 'two', 'ten')", "state"),
        ("UPDATE checkpoints SET detail = replace(detail, '\"version\":1', '\"version\":2')", "version"),
        ("UPDATE events SET hash = randomblob(32) WHERE id + 1 IN (SELECT id FROM checkpoints)", "anchor"),
    ] {
        let space = recorded_job();
        sql(&space, edit);
        space
            .ledger(&["resume", &space.job, "--from", "checkpoint", "--force"])
            .exits(75)
            .says("inconsistent")
            .says(fault);
    }
}
