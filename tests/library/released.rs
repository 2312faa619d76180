//! A ledger and a bundle that the first release wrote.

use ledger_client::{Home, Settings, Use};
use tool_ledger::Ledger;
use tool_ledger::ops::Context;

use crate::format_1::{SQLITE, fixture, verify_and_resume};

#[test]
fn a_ledger_of_format_1_opens_and_resumes() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(fixture("ledger.db"), folder.path().join("ledger.db")).unwrap();
    verify_and_resume(
        &Ledger::open_with_db(folder.path().join(".ledger"), folder.path().join("ledger.db")).unwrap(),
        folder.path(),
        &SQLITE,
    );
}

#[test]
fn a_bundle_of_format_1_imports_and_resumes() {
    let folder = tempfile::tempdir().unwrap();
    let client = Settings::new(Home::at(folder.path().join(".ledger")).unwrap()).open(Use::Recording).unwrap();
    let bundle = std::fs::read(fixture("job.bundle.jsonl")).unwrap();
    client.backend().import(&Context::default(), folder.path().to_str().unwrap(), &mut &bundle[..]).unwrap();
    verify_and_resume(&client.into(), folder.path(), &SQLITE);
}
