//! The form of a statement that serves many jobs at once. It takes an array for each parameter.

use tokio_postgres::types::Type;

use crate::store::{Shape, Statement};

/// `types` are those of the statement's parameters.
///
/// A read also returns `ordinal`: which element of the arrays each row answers, counted from 1.
/// A lock skips the rows that are locked already.
pub fn sql(statement: &Statement, types: &[Type]) -> String {
    let arrays = list((1..).zip(types).map(|(number, kind)| format!("${number}::{}[]", kind.name())));
    let names = list((1..=types.len()).map(|number| format!("p{number}")));
    let given = format!("unnest({arrays}) WITH ORDINALITY AS given({names}, ordinal)");
    match statement.shape {
        Shape::Select | Shape::Lock | Shape::LockKey => {
            // The parameter `?1` is the column `given.p1` here.
            let select = statement.sql.replace('?', "given.p");
            let lock = if statement.locks() { "FOR UPDATE SKIP LOCKED" } else { "" };
            // The offset keeps the planner from turning the lookups into a join.
            format!("SELECT found.*, given.ordinal FROM {given}, LATERAL ({select} OFFSET 0 {lock}) AS found")
        }
        Shape::Insert { table, columns, on_conflict } => {
            format!("INSERT INTO {table} ({}) SELECT {names} FROM {given} {on_conflict}", columns.join(", "))
        }
        Shape::Update { table, columns } => {
            let changes = list((2..).zip(columns).map(|(number, column)| format!("{column} = given.p{number}")));
            // The second condition bounds the scan, whichever side the planner starts from.
            format!("UPDATE {table} SET {changes} FROM {given} WHERE id = given.p1 AND id = ANY($1::int8[])")
        }
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
