//! Moving between the stores, and looking after this one.

use serde_json::json;

use crate::server::{Database, Server, send};
use crate::support::Space;

const SCRIPT: &str = "set -e
ledger exec --output big -- sh -c 'echo one >> effects; seq 400000 | tee big' > printed
ledger exec -- sh -c 'echo two >> effects'
[ -e go ]";

/// A job that has stopped after its two writes.
fn stopped_job(space: &Space) {
    space.write("job.sh", SCRIPT);
    space.ledger(&["run", &space.job, "--", "sh", "job.sh"]).exits(1);
}

fn replays_whole(space: &Space, job: &str, options: &[&str]) {
    space.write("job.sh", SCRIPT);
    space.ledger(&[options, &["resume", job]].concat()).exits(1);
    assert_eq!(space.read("effects"), "");
    assert_eq!(space.read("printed").lines().count(), 400_000);
    assert!(space.read("big") == space.read("printed"));
    space.ledger(&[options, &["verify"]].concat()).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_bundle_takes_a_job_there_and_back() {
    let (first, second, third) = (Space::sqlite(), Database::new().space(), Space::sqlite());
    stopped_job(&first);
    for (from, to) in [(&first, &second), (&second, &third)] {
        let bundle = from.path("bundle").display().to_string();
        from.sh(&format!("ledger export {} > bundle", first.job)).exits(0);
        to.ledger(&["import", &bundle]).exits(0);
        to.ledger(&["import", &bundle]).exits(1).says("already has");
        replays_whole(to, &first.job, &[]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backup_is_a_sqlite_ledger_with_the_same_columns() {
    let database = Database::new();
    let space = database.space();
    stopped_job(&space);
    space.ledger(&["backup", "copy.db"]).exits(0);
    ["effects", "printed", "big"].iter().for_each(|name| std::fs::remove_file(space.path(name)).unwrap());
    replays_whole(&space, &space.job, &["--db", "copy.db"]);

    let sql = "SELECT group_concat(t.name || '.' || c.name, ' ' ORDER BY t.name, c.name)
               FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'";
    let copy = rusqlite::Connection::open(space.path("copy.db")).unwrap();
    let here = database.sql(
        "SELECT string_agg(table_name || '.' || column_name, ' ' ORDER BY table_name, column_name)
         FROM information_schema.columns WHERE table_schema = 'public' AND table_name NOT IN ('ledger_format', 'waits')",
    );
    assert_eq!(here, copy.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn verify_finds_edits_and_missing_parts() {
    let database = Database::new();
    let space = database.space();
    space.start(json!({})).succeed(&send(1), "paid");
    space.ledger(&["verify"]).exits(0);
    database.sql(
        "UPDATE events SET payload = replace(payload, 'paid', 'owed'); DROP INDEX calls_by_key;
         UPDATE tool_calls SET facts = 'no'; ALTER TABLE requests SET UNLOGGED",
    );
    let found = space.ledger(&["verify"]).exits(1).says("fails its digest").says("is corrupted");
    found.says("calls_by_key is missing").says("requests is missing or unlogged");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn redact_and_prune_remove_the_values() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.start(json!({}));
    let small = harness.succeed(&send(1), "confidential");
    harness.succeed(&send(2), "x".repeat(100_000));
    harness.ask("call.redact", json!({ "idempotency_key": small["idempotency_key"] })).unwrap();
    assert_eq!(database.sql("SELECT count(*) FROM events WHERE payload LIKE '%confidential%'"), "0");
    harness.end("succeeded").unwrap();
    assert_eq!(database.sql("SELECT count(*) FROM blobs"), "1");
    space.ledger(&["prune", "--older-than", "2999-01-01"]).exits(0);
    assert_eq!(database.sql("SELECT count(*) FROM blobs"), "0");
    space.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn text_that_postgresql_dislikes_is_kept_or_simply_not_found() {
    let space = Database::new().space();
    let mut harness = space.start(json!({ "goal": "a\0b" }));
    let call = json!({ "tool": "?1 $1 '", "args": { "a\0": "\0" }, "key": "\0" });
    harness.succeed(&call, "\0 😀");
    assert_eq!(harness.receipt(&call), "\0 😀");
    assert_eq!(harness.ask("job.get", json!({ "job": "\0" })).unwrap_err(), "not_found");
}

/// Plans are made once, often while the tables are still tiny, and must suit them at any size.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_reads_no_more_rows_in_a_long_job() {
    const CALLS: usize = 300;
    // Another test's open transaction would keep a job's dead row versions in the index, and they count as read.
    let server = Server::create(&[]);
    let database = server.database();
    database.space().start(json!({})).succeed(&send(0), 0);
    database.sql("ANALYZE");
    let space = database.space();
    let mut harness = space.start(json!({}));
    (0..CALLS).for_each(|number| _ = harness.succeed(&send(number % 150), 1));
    harness.crash();
    let mut harness = space.start(json!({}));
    (0..CALLS).for_each(|number| _ = harness.receipt(&send(number % 150)));
    // A connection reports its counts as it ends.
    database.cut_connections();
    let read = database.sql(
        "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)",
    );
    let by_index = database.sql(
        "SELECT string_agg(name || ' ' || rows, ', ' ORDER BY rows DESC)
         FROM (SELECT relname AS name, seq_tup_read AS rows FROM pg_stat_user_tables
               UNION ALL SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes) AS counts WHERE rows > 0",
    );
    assert!((CALLS..CALLS * 40).contains(&read.parse().unwrap()), "{read} rows were read: {by_index}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_ledger_is_encrypted_rotated_and_erased_from() {
    let database = Database::new();
    let mut space = database.space();
    let shared = json!({ "tool": "t", "args": 1, "effect": "once", "rules": [{ "tool": "t", "scope": "ledger" }] });
    let mut harness = space.start(json!({ "labels": { "who": "confidential" } }));
    harness.succeed(&shared, "confidential");
    harness.succeed(&send(2), "confidential".repeat(10_000));
    harness.crash();
    let in_clear = "SELECT count(*) FROM (SELECT e::text FROM events e UNION ALL SELECT l::text FROM labels l
                    UNION ALL SELECT encode(bytes, 'escape') FROM blobs) AS rows(text) WHERE text LIKE '%confidential%'";
    assert_eq!(database.sql(in_clear), "5");
    for (file, command) in [("key", &["encrypt"][..]), ("next", &["rotate", "next"])] {
        space.ledger(&["key", "create", file]).exits(0);
        space.sh(&format!("LEDGER_KEY_FILE=key ledger key {}", command.join(" "))).exits(0);
        assert_eq!(database.sql(in_clear), "0");
    }
    space.ledger(&["status"]).exits(1).says("no key was given");
    space.env.push(("LEDGER_KEY_FILE".into(), "next".into()));
    assert_eq!(space.start(json!({ "job": "other" })).receipt(&shared), "confidential");
    let mut resumed = space.start(json!({}));
    assert_eq!(resumed.receipt(&send(2)), "confidential".repeat(10_000));
    resumed.succeed(&send(3), "confidential");
    assert_eq!(database.sql(in_clear), "0");
    space.ledger(&["forget", "--label", "who=confidential"]).exits(0);
    assert_eq!(database.sql("SELECT count(*) FROM blobs"), "0");
    space.ledger(&["verify"]).exits(0);
}
