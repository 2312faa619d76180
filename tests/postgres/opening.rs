//! Creating the tables, and refusing a database that is not fit.

use std::process::Stdio;

use serde_json::json;

use crate::server::{Database, send, space_at};

#[test]
#[ignore = "needs PostgreSQL"]
fn many_processes_create_the_tables_at_once() {
    let database = Database::new();
    let space = database.space();
    let start =
        |number| space.spawn(space.command(&["run", &format!("job-{number}"), "--", "true"]).stderr(Stdio::inherit()));
    let mut all: Vec<_> = (0..12).map(start).collect();
    assert!(all.iter_mut().all(|process| process.wait() == 0));
    assert_eq!(database.sql("SELECT count(*) FROM job_headers WHERE status = 'succeeded'"), "12");
    assert_eq!(database.sql("SELECT version FROM ledger_format"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_programs_tables_are_left_alone_and_a_schema_avoids_them() {
    let database = Database::new();
    database.sql("CREATE TABLE events (mine text); CREATE SCHEMA apart");
    assert_eq!(database.space().refusal(json!({})), "foreign_file");
    assert_eq!(database.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"), "events");

    space_at(&format!("{}?options=-csearch_path%3Dapart", database.url)).start(json!({})).succeed(&send(1), 1);
    assert_eq!(database.sql("SELECT status FROM apart.tool_calls"), "succeeded");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_newer_format_and_a_narrow_encoding_are_refused() {
    let database = Database::new();
    database.space().start(json!({}));
    database.sql("UPDATE ledger_format SET version = 99");
    assert_eq!(database.space().refusal(json!({})), "newer_format");

    let narrow = Database::with("ENCODING 'LATIN1' TEMPLATE template0");
    narrow.space().ledger(&["status"]).exits(1).says("LATIN1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failed_login_names_its_cause_and_never_the_password() {
    let database = Database::new();
    let (credentials, place) = database.tcp_url.split_once('@').unwrap();
    let password = credentials.rsplit_once(':').unwrap().1;
    for (url, cause) in [
        (format!("postgres://ledger:{password}x@{place}"), "refused the login"),
        (format!("postgres://ledger@{place}"), "PGPASSWORD"),
        (format!("{}_absent", database.tcp_url), "no such database"),
    ] {
        let done = space_at(&url).ledger(&["--verbose", "status"]).exits(1).says(cause);
        assert!(!done.stderr.contains(password), "{done:?}");
    }
    let mut space = space_at(&format!("postgres://ledger@{place}"));
    space.env.push(("PGPASSWORD".to_owned(), password.to_owned()));
    space.ledger(&["status"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_resume_uses_up_no_job_id_and_the_last_id_works() {
    let database = Database::new();
    let space = database.space();
    space.start(json!({})).crash();
    database.sql("ALTER TABLE job_headers ALTER id RESTART WITH 2147483647");
    space.start(json!({})).crash();

    let last = database.space();
    let mut harness = last.start(json!({}));
    harness.succeed(&send(1), 1);
    harness.crash();
    assert_eq!(last.start(json!({})).receipt(&send(1)), 1);
    assert_eq!(database.space().refusal(json!({})), "too_large");
    last.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn commits_are_synchronous_whatever_the_database_prefers() {
    let database = Database::new();
    database.space().start(json!({}));
    database.sql("ALTER TABLE events ADD mode text DEFAULT current_setting('synchronous_commit')");
    for (preferred, used) in [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")]
    {
        database.sql(&format!("ALTER DATABASE {} SET synchronous_commit = {preferred}", database.name));
        database.space().start(json!({})).succeed(&send(1), 1);
        assert_eq!(database.sql("SELECT mode FROM events ORDER BY id DESC LIMIT 1"), used);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_library_works_inside_any_async_runtime() {
    use ledger_client::Client;
    use ledger_engine::database::{Lifespan, postgres};
    use tokio::runtime::Builder;

    let database = Database::new();
    for (number, mut builder) in [Builder::new_current_thread(), Builder::new_multi_thread()].into_iter().enumerate() {
        builder.build().unwrap().block_on(async {
            let client = Client::new(std::sync::Arc::new(
                postgres::open(&database.url, Lifespan::Process, true).unwrap().unwrap(),
            ));
            client.call(tool_ledger::RunStart::new(format!("job-{number}"))).unwrap();
        });
    }
    assert_eq!(database.sql("SELECT count(*) FROM runs"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn looking_at_an_empty_database_creates_nothing_and_verifies_nothing() {
    let database = Database::new();
    database.space().ledger(&["status"]).exits(0).says("no jobs yet");
    database.space().ledger(&["verify"]).exits(1).says("holds no ledger");
    assert_eq!(database.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_that_is_killed_halfway_leaves_nothing_and_is_made_again() {
    let database = Database::new();
    let space = database.space();
    // The migration waits here, at its last table.
    let held = database.hold("CREATE TABLE tokens ()");
    let mut first = space.background(&["run", "job", "--", "true"]);
    database.await_waiters(1);
    first.kill();
    drop(held);
    space.ledger(&["run", "job", "--", "true"]).exits(0);
    space.ledger(&["verify"]).exits(0);
}
