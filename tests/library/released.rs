//! Files that the first release wrote.

use ledger_client::{Home, Settings, Use};
use rusqlite::Connection;
use tempfile::TempDir;
use tool_ledger::Ledger;
use tool_ledger::ops::Context;

use crate::format_1::{
    FIRST_STATEMENTS, NESTED_IN_SQLITE, SQLITE, fixture, verify_and_resume, verify_and_resume_nested,
};

const FILE: &str = "runtime_state.db";

fn home_with(name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(fixture(name), folder.path().join(FILE)).unwrap();
    folder
}

fn imported(name: &str) -> (Ledger, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let client = Settings::new(Home::at(folder.path().join(".ledger")).unwrap()).open(Use::Recording).unwrap();
    let bundle = std::fs::read(fixture(name)).unwrap();
    client.backend().import(&Context::default(), folder.path().to_str().unwrap(), &mut &bundle[..]).unwrap();
    (client.into(), folder)
}

#[test]
fn a_ledger_of_format_1_opens_and_resumes() {
    let folder = home_with("ledger.db");
    let ledger = Ledger::open(folder.path()).unwrap();
    let job = ledger.request(tool_ledger::ops::JobGet { job: "pinned".into(), ..Default::default() }).unwrap();
    assert_eq!(job.head.to_string(), SQLITE.head);
    verify_and_resume(&ledger, folder.path(), &SQLITE);
}

#[test]
fn a_bundle_of_format_1_imports_and_resumes() {
    let (ledger, folder) = imported("job.bundle.jsonl");
    verify_and_resume(&ledger, folder.path(), &SQLITE);
}

#[test]
fn nested_calls_of_format_1_keep_their_parents() {
    let folder = home_with("nested.db");
    verify_and_resume_nested(&Ledger::open(folder.path()).unwrap(), folder.path(), NESTED_IN_SQLITE);
    let (ledger, folder) = imported("nested.bundle.jsonl");
    verify_and_resume_nested(&ledger, folder.path(), NESTED_IN_SQLITE);
}

#[test]
fn a_migrated_schema_equals_a_fresh_one_but_for_the_fence() {
    let schema = |home: TempDir| -> Vec<String> {
        drop(Ledger::open(home.path()).unwrap());
        let db = Connection::open(home.path().join(FILE)).unwrap();
        let mut statement = db.prepare("SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY sql").unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let mut migrated = schema(home_with("ledger.db"));
    assert!(migrated.pop().unwrap().starts_with("CREATE VIEW jobs "));
    assert_eq!(migrated, schema(tempfile::tempdir().unwrap()));
}

#[test]
fn a_connection_of_the_first_release_is_refused_by_name_after_the_migration() {
    let folder = home_with("ledger.db");
    let old = Connection::open(folder.path().join(FILE)).unwrap();
    for statement in FIRST_STATEMENTS {
        old.execute_batch(&format!("BEGIN; {statement}; ROLLBACK")).unwrap();
    }
    verify_and_resume(&Ledger::open(folder.path()).unwrap(), folder.path(), &SQLITE);
    for statement in FIRST_STATEMENTS {
        let refusal = old.execute_batch(statement).unwrap_err().to_string();
        assert!(refusal.contains("upgrade tool-ledger"), "{refusal}");
    }
}

#[test]
fn a_migrated_ledger_can_be_checked_compacted_and_copied() {
    use ledger_engine::database::Chore;
    let folder = home_with("ledger.db");
    let client = Settings::new(Home::at(folder.path()).unwrap()).open(Use::Recording).unwrap();
    let copy = tempfile::tempdir().unwrap();
    for chore in [Chore::Check, Chore::Compact, Chore::CopyInto(copy.path().join(FILE))] {
        assert_eq!(client.backend().maintain(&chore).unwrap(), [""; 0]);
    }
    verify_and_resume(&Ledger::open(copy.path()).unwrap(), copy.path(), &SQLITE);
}
