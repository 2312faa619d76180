//! A database that the first release wrote.

use tool_ledger::Ledger;

use crate::format_1::{POSTGRES, verify_and_resume};
use crate::server::Database;

fn resume(database: &Database) {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open_with_db(folder.path().join(".ledger"), &database.url).unwrap();
    verify_and_resume(&ledger, folder.path(), &POSTGRES);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_of_format_1_opens_and_resumes() {
    resume(&Database::of_format_1());
}
