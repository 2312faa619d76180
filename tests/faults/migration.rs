//! The migration of a format-1 ledger, stopped at each of its writes.

use tool_ledger::Ledger;

use crate::dice::Dice;
use crate::disk::{self, Disk};
use crate::format_1::{SQLITE, fixture, verify_and_resume};

#[test]
fn a_migration_that_is_killed_or_loses_power_at_any_write_is_made_again_whole() {
    let disk = Disk::with_file(std::fs::read(fixture("ledger.db")).unwrap());
    drop(Ledger::open(disk.home()).unwrap());
    let (start, journal) = disk.recording();
    let mut dice = Dice::new("a migration");
    let mut formats = Vec::new();
    for point in 0..=journal.len() {
        // After a kill the kernel still has every write. After a power cut, only some.
        for is_kill in [true, false] {
            let home = disk::after_power_cut(&start, &journal[..point], true, || is_kill || dice.below(2) == 0);
            formats.push(format_of(home.path()));
            verify_and_resume(&Ledger::open(home.path()).unwrap(), home.path(), &SQLITE);
        }
    }
    println!("{} writes and syncs", journal.len());
    assert!(formats.contains(&1) && formats.contains(&2), "{formats:?}");
}

/// Read-only, so that the WAL stays for the ledger itself to recover.
fn format_of(home: &std::path::Path) -> i64 {
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
    let db = rusqlite::Connection::open_with_flags(home.join("runtime_state.db"), flags).unwrap();
    db.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap()
}
