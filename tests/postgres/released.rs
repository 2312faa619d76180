//! A database that the first release wrote.

use std::process::Command;

use serde_json::json;
use tool_ledger::Ledger;

use crate::format_1::*;
use crate::server::{Database, send};
use crate::support::Done;

fn open(database: &Database) -> (Ledger, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Ledger::open_with_db(folder.path().join(".ledger"), &database.url).unwrap(), folder)
}

fn imported(bundle: &str) -> (Ledger, tempfile::TempDir) {
    let database = Database::new();
    database.space().ledger(&["import", fixture(bundle).to_str().unwrap()]).exits(0);
    open(&database)
}

fn resume(database: &Database) {
    let (ledger, folder) = open(database);
    verify_and_resume(&ledger, folder.path(), &POSTGRES);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_of_format_1_opens_and_resumes() {
    resume(&Database::of_format_1());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_bundle_of_format_1_imports_and_resumes() {
    let (ledger, folder) = imported("job.bundle.jsonl");
    verify_and_resume(&ledger, folder.path(), &SQLITE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nested_calls_of_format_1_keep_their_parents() {
    let (ledger, folder) = open(&Database::of_fixture("nested.sql"));
    verify_and_resume_nested(&ledger, folder.path(), NESTED_IN_POSTGRES);
    let (ledger, folder) = imported("nested.bundle.jsonl");
    verify_and_resume_nested(&ledger, folder.path(), NESTED_IN_SQLITE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migrated_schema_equals_a_fresh_one_but_for_the_fence() {
    let schema = |database: &Database| {
        let dump = Done::of(Command::new("pg_dump").args(["--schema-only", &database.url])).exits(0).stdout;
        // Some versions add a random key on lines that start with a backslash.
        dump.lines().filter(|line| !line.starts_with('\\')).map(str::to_owned).collect::<Vec<_>>()
    };
    let (migrated, fresh) = (Database::of_format_1(), Database::new());
    drop((open(&migrated), open(&fresh)));
    migrated.sql("DROP VIEW jobs; DROP FUNCTION refuse_format_1");
    assert_eq!(schema(&migrated), schema(&fresh));
}

/// Makes step number `?` of a migration wait for advisory lock 1.
/// A step is a change of the schema, an update, or the commit.
const PAUSE_AT_STEP: &str = "
    CREATE SEQUENCE steps;
    CREATE FUNCTION step() RETURNS void LANGUAGE plpgsql
        AS 'BEGIN IF nextval(''steps'') = ? THEN PERFORM pg_advisory_xact_lock(1); END IF; END';
    CREATE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM step(); RETURN NULL; END';
    CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM step(); END';
    CREATE TRIGGER step AFTER UPDATE ON jobs EXECUTE FUNCTION on_update();
    CREATE TRIGGER step AFTER UPDATE ON tool_calls EXECUTE FUNCTION on_update();
    CREATE TRIGGER step AFTER UPDATE ON ledger_format EXECUTE FUNCTION on_update();
    CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON ledger_format INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION on_update();
    CREATE EVENT TRIGGER step ON ddl_command_end EXECUTE FUNCTION on_ddl()";

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_that_is_killed_at_any_step_is_made_again_whole() {
    let counted = Database::of_format_1();
    counted.sql(&PAUSE_AT_STEP.replace('?', "0"));
    counted.space().ledger(&["status"]).exits(0);
    let steps: u32 = counted.sql("SELECT last_value FROM steps").parse().unwrap();
    println!("{steps} steps");
    assert!(steps > 10);
    for step in 1..=steps {
        let database = Database::of_format_1();
        database.sql(&PAUSE_AT_STEP.replace('?', &step.to_string()));
        let held = database.hold("SELECT pg_advisory_xact_lock(1)");
        let space = database.space();
        let mut migrating = space.background(&["status"]);
        database.await_waiters(1);
        migrating.kill();
        database.cut_connections();
        held.release();
        assert_eq!(database.sql("SELECT version FROM ledger_format"), "1", "step {step}");
        resume(&database);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_first_releases_statements_are_refused_by_name_after_the_migration() {
    let database = Database::of_format_1();
    for statement in FIRST_STATEMENTS {
        database.sql(&format!("BEGIN; {statement}; ROLLBACK"));
    }
    resume(&database);
    for statement in FIRST_STATEMENTS {
        database.try_sql(statement).exits(1).says("upgrade tool-ledger");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_process_stops_writing_once_a_newer_release_has_migrated_the_database() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.start(json!({}));
    harness.succeed(&send(1), 1);
    database.sql("UPDATE ledger_format SET version = 99");
    assert_eq!(harness.in_run("call.begin", send(2)).unwrap_err(), "newer_format");
    assert_eq!(harness.ask("run.start", json!({ "job": "other" })).unwrap_err(), "newer_format");
    assert_eq!(database.sql("SELECT count(*) FROM tool_calls"), "1");
}
