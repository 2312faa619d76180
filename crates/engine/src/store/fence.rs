//! Stops a process of the first release that had the ledger open while it was migrated.
//!
//! That release checks the format only when it connects, and starts every operation at the table `jobs`.
//! Format 2 renames that table. A ledger that is migrated from format 1 gets a view under the old name, which
//! fails with the reason. A new ledger needs none, and neither does a later migration: since format 2, every
//! write checks the format under its lock.

/// On SQLite that release reports any error as damage, and advises a restore.
const MESSAGE: &str = "a newer release has upgraded this ledger to format 2. Nothing is damaged, so restore no backup: \
                       upgrade tool-ledger and restart this process";

/// A missing table's name is the one text that SQLite quotes for both a select from a view and an upsert into it.
/// A later migration must drop this view before it renames anything.
pub fn for_sqlite() -> String {
    format!(r#"CREATE VIEW jobs AS SELECT * FROM "jobs ({MESSAGE})""#)
}

/// After this error code the old release reconnects, and then reports `newer_format` itself.
#[cfg(feature = "postgres")]
pub fn for_postgres() -> String {
    format!(
        "CREATE FUNCTION refuse_format_1() RETURNS boolean STABLE LANGUAGE plpgsql
         AS $$ BEGIN RAISE operator_intervention USING MESSAGE = '{MESSAGE}'; END $$;
         CREATE VIEW jobs AS SELECT id, job, status, updated_at, state FROM job_headers WHERE refuse_format_1()"
    )
}
