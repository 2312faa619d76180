//! The shared statements as PostgreSQL takes them: for one row of parameters, or for a set of rows at once.

use super::session::CLOCK;
use crate::store::LOCK_ROWS;

/// A locking read also brings the time, in a last column, as it is once the lock is held.
pub fn single(sql: &str) -> String {
    let sql = sql.replace('?', "$");
    match sql.strip_suffix(LOCK_ROWS) {
        Some(select) => format!("SELECT locked.*, {CLOCK} FROM ({select} FOR UPDATE) AS locked"),
        None => sql,
    }
}

/// Takes an array for each parameter, of those types. Absent for a statement with no such form.
///
/// A read adds a column that says which of the set each row answers, counted from 1. A locking read
/// passes over rows that are locked, and adds the time after that.
pub fn for_set(sql: &str, types: &[&str]) -> Option<String> {
    let list = |each: fn(usize, &str) -> String| {
        types.iter().enumerate().map(|(index, kind)| each(index + 1, kind)).collect::<Vec<_>>().join(", ")
    };
    let (arrays, names) = (list(|number, kind| format!("${number}::{kind}[]")), list(|number, _| format!("p{number}")));
    let given = format!("unnest({arrays}) WITH ORDINALITY AS given({names}, place)");
    let sql = sql.replace('?', "given.p");
    if types.is_empty() {
        None
    } else if sql.starts_with("SELECT ") {
        let (select, time, lock) = match sql.strip_suffix(LOCK_ROWS) {
            Some(select) => (select, format!(", {CLOCK}"), "FOR UPDATE SKIP LOCKED"),
            None => (&*sql, String::new(), ""),
        };
        // The offset keeps the planner from turning the lookups into a join.
        Some(format!("SELECT found.*, given.place{time} FROM {given}, LATERAL ({select} OFFSET 0 {lock}) AS found"))
    } else if let Some(update) = sql.strip_suffix(" WHERE id = given.p1").filter(|_| sql.starts_with("UPDATE ")) {
        // The second condition bounds the scan, whichever side the planner starts from.
        Some(format!("{update} FROM {given} WHERE id = given.p1 AND id = ANY($1::int8[])"))
    } else {
        let (insert, values) = sql.split_once("VALUES (").filter(|_| !sql.contains("ON CONFLICT"))?;
        Some(format!("{insert} SELECT {} FROM {given}", values.strip_suffix(')')?))
    }
}
