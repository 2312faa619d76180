//! This process embeds the crate and reads the ledger's files itself, as a tool that archives its workspace does.

use std::sync::atomic::{AtomicBool, Ordering};

use ledger_engine::store::sqlite::Sqlite;
use serde_json::json;
use tool_ledger::Ledger;

use crate::support::{Done, Space};

fn read_the_files(space: &Space) {
    for suffix in ["", "-wal", "-shm"] {
        _ = std::fs::read(space.path(&format!(".ledger/runtime_state.db{suffix}")));
    }
}

/// Another program, with the system's SQLite, which waits for no lock.
fn plain_sqlite(space: &Space, sql: &str) -> Done {
    let program = "import sqlite3, sys
db = sqlite3.connect('.ledger/runtime_state.db', timeout=0, isolation_level=None)
print(db.execute(sys.argv[1]).fetchone())
db.close()";
    Done::of(&mut space.program("python3", &["-c", program, sql]))
}

#[test]
fn a_commit_after_the_files_were_read_is_seen_by_other_processes() {
    let space = Space::sqlite();
    let ledger = Ledger::open(space.path(".ledger")).unwrap();
    let run = ledger.start(space.job.as_str()).unwrap();
    for done in 1..=3 {
        read_the_files(&space);
        space.ledger(&["status"]).exits(0);
        plain_sqlite(&space, "SELECT count(*) FROM tool_calls").exits(0).says(&format!("({},)", done - 1));
        run.call("pay", &done, |_| Ok(done)).unwrap();
        assert_eq!(space.calls(Some("succeeded")).len(), done);
    }
    drop((run, ledger));
    assert!(!space.path(".ledger/runtime_state.db-wal").exists(), "the last to close still removes the WAL");
}

#[test]
fn the_write_lock_and_a_readers_snapshot_outlast_a_read_of_the_files() {
    let space = Space::sqlite();
    // Through a link, and with the first connection closed: neither may matter.
    std::os::unix::fs::symlink(".ledger", space.path("link")).unwrap();
    let first = Sqlite::open(&space.db()).unwrap();
    let mut db = Sqlite::open(&space.path("link/runtime_state.db")).unwrap();
    drop(first);

    db.run("BEGIN IMMEDIATE").unwrap();
    read_the_files(&space);
    plain_sqlite(&space, "BEGIN IMMEDIATE").exits(1).says("database is locked");
    db.run("ROLLBACK").unwrap();

    space.ledger(&["run", "a", "--", "true"]).exits(0);
    db.run("BEGIN").unwrap();
    db.run("SELECT * FROM runs").unwrap();
    read_the_files(&space);
    plain_sqlite(&space, "PRAGMA wal_checkpoint(TRUNCATE)").says("(1, ");
    db.run("ROLLBACK").unwrap();
    plain_sqlite(&space, "PRAGMA wal_checkpoint(TRUNCATE)").says("(0, 0, 0)");
}

#[test]
fn two_processes_lose_nothing_while_a_thread_keeps_reading_the_files() {
    const CALLS: usize = 300;
    let space = Space::sqlite();
    let home = space.path(".ledger");
    let mut other = space.start(json!({}));
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                for suffix in ["", "-shm"] {
                    _ = std::fs::File::open(home.join(format!("runtime_state.db{suffix}")));
                }
                std::thread::sleep(std::time::Duration::from_micros(50));
            }
        });
        let embedded = scope.spawn(|| {
            let ledger = Ledger::open(&home).unwrap();
            let run = ledger.start("embedded").unwrap();
            for number in 0..CALLS {
                // Large enough for several WAL checkpoints.
                run.call("pay", &number, |_| Ok(format!("{number:8000}"))).unwrap();
            }
            run.succeed().unwrap();
        });
        let sidecar = scope.spawn(|| {
            for number in 0..CALLS {
                other.succeed(&json!({ "tool": "pay", "args": number }), format!("{number:8000}"));
            }
        });
        let ends = [embedded.join(), sidecar.join()];
        stop.store(true, Ordering::Relaxed);
        assert!(ends.iter().all(Result::is_ok));
    });
    other.crash();
    let sql = "SELECT count(*) FROM tool_calls WHERE status = 'succeeded'";
    plain_sqlite(&space, sql).says(&format!("({},)", 2 * CALLS));
    space.ledger(&["verify"]).exits(0);
}

#[test]
fn links_to_the_files_in_an_output_folder_lose_no_commit() {
    let space = Space::sqlite();
    let mut first = space.start(json!({}));
    space.sh("mkdir out; ln -s ../.ledger/runtime_state.db ../.ledger/runtime_state.db-shm out").exits(0);
    first.succeed(&json!({ "tool": "archive", "args": {}, "effect": "idempotent", "outputs": ["out"] }), 0);
    space.ledger(&["status"]).exits(0);
    first.succeed(&json!({ "tool": "pay", "args": {}, "effect": "once" }), "p-1");
    first.crash();
    assert_eq!(space.calls(Some("succeeded")).len(), 2);
}
