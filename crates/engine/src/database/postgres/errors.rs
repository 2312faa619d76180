//! The ledger's codes for what PostgreSQL reports.

use std::error::Error as _;
use std::io::ErrorKind;

use tokio_postgres::error::Severity;

use ledger_core::render::text::one_line;
use ledger_core::{Code, Error};

/// The error with all that led to it.
pub fn causes(error: &tokio_postgres::Error) -> String {
    let chain = std::iter::successors(error.source(), |&cause| cause.source());
    chain.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

pub fn unavailable(why: &str) -> Error {
    Error::new(Code::Unavailable, format!("the database is unavailable ({why})"))
        .hint("check that PostgreSQL runs and can be reached, then resume the job")
}

pub fn translate(error: tokio_postgres::Error) -> Error {
    classify(&error).caused_by(error)
}

fn classify(error: &tokio_postgres::Error) -> Error {
    // Only the message: the detail may quote a whole row.
    let Some(report) = error.as_db_error() else { return of_driver(error) };
    let (state, cause) = (report.code().code(), one_line(report.message(), 400));
    let says = |code, what: &str| Error::new(code, format!("{what} ({cause})"));
    let refused_login = || {
        says(Code::Unauthorized, "the database refused the login")
            .hint("check the user, the password (in the address or $PGPASSWORD) and the server's pg_hba.conf")
    };
    match (state.get(..2).unwrap_or_default(), state) {
        // The server is going down, and a commit that was under way may yet be found on its disk.
        _ if report.parsed_severity() == Some(Severity::Panic) => unavailable(&cause),
        // PgBouncer has one code for all that it refuses, and does not translate its messages.
        (_, "08P01") if cause.contains("authentication failed") => refused_login(),
        (_, "08P01") if cause.contains("pooling mode") || cause.contains("startup parameter") => {
            says(Code::InvalidParams, "the pooler refuses what the ledger needs")
                .hint("use its transaction or session mode, and set search_path with ALTER ROLE instead of `options`")
        }
        ("08" | "57", _) | (_, "53300" | "25P03") => unavailable(&cause),
        ("28", _) => refused_login(),
        ("3D", _) => says(Code::NotFound, "there is no such database").hint("create it first, with `createdb`"),
        ("3F", _) => says(Code::NotFound, "there is no schema for the ledger's tables")
            .hint("create the schema that search_path names, owned by this user"),
        ("40", _) | (_, "55P03") => says(Code::Busy, "another transaction keeps the job locked")
            .hint("try again; pg_stat_activity shows who holds the lock"),
        (_, "53100") => says(Code::DiskFull, "the database's disk is full")
            .hint("free some space, for example with `ledger prune`, then resume the job"),
        (_, "25006") => says(Code::ReadOnly, "the database takes no writes")
            .hint("name the primary; among several hosts, target_session_attrs=read-write finds it"),
        (_, "42501") => says(Code::ReadOnly, "the database user lacks a privilege")
            .hint("make the user the owner of the database, or of the ledger's schema"),
        (_, "42P07") => says(Code::ForeignFile, "it holds tables of some other program").hint(
            "give the ledger a database of its own, or a schema with ?options=-csearch_path%3DNAME; nothing was changed",
        ),
        (_, "2200H") => says(Code::TooLarge, "this ledger has no room for another job").hint("start another ledger"),
        ("54", _) => says(Code::TooLarge, "a value is too large to store"),
        ("22", _) => says(Code::InvalidParams, "the database cannot hold a value"),
        ("23", _) | (_, "42P01" | "42703" | "XX001" | "XX002") => Error::damaged(cause),
        _ => says(Code::Io, "the database failed").hint("look in the server's log"),
    }
}

fn of_driver(error: &tokio_postgres::Error) -> Error {
    let text = one_line(&causes(error), 400);
    let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    if text.contains("TLS handshake") && io.is_none_or(|cause| cause.kind() == ErrorKind::InvalidData) {
        return Error::new(Code::Unauthorized, format!("the server could not be verified ({text})")).hint(
            "name its authority with ?sslrootcert=FILE, and a host that its certificate lists; \
             on a network that you trust, ?sslmode=disable does without TLS",
        );
    }
    if io.is_some() || error.is_closed() {
        return unavailable(&text);
    }
    if text.contains("password") || text.contains("authentication") {
        return Error::new(Code::Unauthorized, format!("the login failed ({text})"))
            .hint("give the password in the address, or in $PGPASSWORD");
    }
    Error::new(Code::Io, format!("the database driver failed ({text})"))
}
