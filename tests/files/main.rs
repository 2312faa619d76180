//! The SQLite file and the files around it: damage, tampering, bundles, backups and erasure.

mod bundles;
mod encryption;
mod erasure;
mod git;
mod kills;
mod opening;
mod own_files;
mod schemas;
#[path = "../support/mod.rs"]
mod support;
mod tampering;
mod vanishing;

use support::Space;

/// A failed job with a checkpoint, a decision, an output file and chunked output. It succeeds once `go` exists.
fn recorded_job() -> Space {
    let space = Space::sqlite();
    space.write(
        "job.sh",
        "set -e
         ledger exec --output out.txt -- sh -c 'echo made | tee out.txt; echo x >> log'
         ledger exec -- sh -c \"seq 100000; touch $LEDGER_TMP/marker\" > numbers
         ledger checkpoint save '{\"stage\": \"two\"}' > checkpoint
         ledger exec -- test -e go",
    );
    space.ledger(&["run", &space.job, "--", "sh", "job.sh"]).exits(1);
    space.ledger(&["resume", &space.job]).exits(1);
    space
}

fn sql(space: &Space, statements: &str) {
    rusqlite::Connection::open(space.db()).unwrap().execute_batch(statements).unwrap();
}

/// Whether any file under the home holds the text.
fn home_holds(space: &Space, text: &str) -> bool {
    space.sh(&format!("grep -rqa {text} .ledger")).code == 0
}
