//! Brings a database to this release's format, or refuses it untouched.

use super::session::{Purpose, Session};
use ledger_core::{Code, Error, Result};

pub const MIGRATIONS: [&str; 2] = [
    include_str!("../../../../../migrations/postgres/0001_ledger.sql"),
    include_str!("../../../../../migrations/postgres/0002_format_2.sql"),
];
/// "TLDG".
const MIGRATION_LOCK: i64 = 0x544c_4447;

/// How many migrations the ledger has had. Only reads.
fn version(session: &mut Session) -> Result<usize> {
    let sql = "SELECT current_setting('server_encoding'),
               (SELECT count(*) FROM pg_class WHERE relname = 'ledger_format' AND pg_table_is_visible(oid))";
    match &session.script(sql)?[..] {
        // In any other, some outcome could not be recorded.
        [encoding, _] if encoding != "UTF8" && encoding != "SQL_ASCII" => {
            return Err(Error::new(
                Code::ForeignFile,
                format!("its encoding is {encoding}, which cannot hold all text"),
            )
            .hint("create a database with `createdb --encoding UTF8 --template template0`"));
        }
        [_, tables] if tables == "0" => return Ok(0),
        _ => {}
    }
    match session.script("SELECT version FROM ledger_format")?.pop().and_then(|text| text.parse().ok()) {
        Some(version) if version > MIGRATIONS.len() => Err(newer_format(version)),
        Some(version @ 1..) => Ok(version),
        _ => Err(Error::damaged("the table ledger_format holds no version")),
    }
}

pub fn newer_format(version: usize) -> Error {
    let message =
        format!("it has format {version}, from a newer release; this one reads up to format {}", MIGRATIONS.len());
    Error::new(Code::NewerFormat, message).hint("upgrade tool-ledger; the database was left untouched")
}

pub fn require_current(session: &mut Session) -> Result<()> {
    if version(session)? == MIGRATIONS.len() { Ok(()) } else { Err(Error::damaged("its tables are gone")) }
}

/// Returns whether there is a ledger now.
pub fn migrate(session: &mut Session, may_create: bool) -> Result<bool> {
    match version(session)? {
        0 if !may_create => return Ok(false),
        current if current == MIGRATIONS.len() => return Ok(true),
        _ => {}
    }
    session.begin(Purpose::HeavyWrite)?;
    session.script(&format!("SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"))?;
    // Read again under the lock: another process may have migrated since.
    let found = version(session)?;
    if found == 1 {
        // Every write starts by locking a job, so this waits for those under way and cannot deadlock with one.
        session.script("LOCK jobs")?;
    }
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(found) {
        session.script(&format!("{migration}; UPDATE ledger_format SET version = {}", done + 1))?;
    }
    if found == 1 {
        session.script(&crate::store::fence::for_postgres())?;
    }
    session.commit().map(|()| true)
}
