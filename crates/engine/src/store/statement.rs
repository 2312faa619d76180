//! The statements that nearly every call runs, described so that a driver can prefetch and batch them.
//!
//! Any other statement is plain text, given to [`Sql::read`](super::Sql::read) or `write`. That is always correct.
//! On PostgreSQL such a read costs a round trip, and such a write discards what was prefetched.

use super::Value;

type Names = &'static [&'static str];

/// A statement that touches the rows of one job only, so that the job's lock keeps what it reads current.
/// The exception has a lock of its own: see [`Shape::LockKey`].
#[derive(Debug)]
pub struct Statement {
    pub sql: String,
    pub shape: Shape,
}

#[derive(Debug)]
pub enum Shape {
    Select,
    /// A select that locks its rows.
    Lock,
    /// A select by one key of bytes. It keeps other writers from that key, even if it has no row.
    LockKey,
    /// Takes a parameter for each column.
    Insert {
        table: &'static str,
        columns: Names,
        on_conflict: &'static str,
    },
    /// Takes the row's `id`, then a parameter for each column.
    Update {
        table: &'static str,
        columns: Names,
    },
}

impl Statement {
    pub(crate) fn select(sql: &'static str) -> Self {
        Self { sql: sql.to_owned(), shape: Shape::Select }
    }

    pub(super) fn lock(sql: &'static str) -> Self {
        Self { sql: sql.to_owned(), shape: Shape::Lock }
    }

    pub(super) fn lock_key(sql: &'static str) -> Self {
        Self { sql: sql.to_owned(), shape: Shape::LockKey }
    }

    pub(super) fn insert(table: &'static str, columns: Names) -> Self {
        Self::upsert(table, columns, "")
    }

    /// `on_conflict` takes no parameters: it names the new values as `excluded.column`.
    pub(super) fn upsert(table: &'static str, columns: Names, on_conflict: &'static str) -> Self {
        let values: Vec<_> = (1..=columns.len()).map(|number| format!("?{number}")).collect();
        let sql = format!("INSERT INTO {table} ({}) VALUES ({}) {on_conflict}", columns.join(", "), values.join(", "));
        Self { sql, shape: Shape::Insert { table, columns, on_conflict } }
    }

    pub(super) fn update(table: &'static str, columns: Names) -> Self {
        let changes: Vec<_> = (2..).zip(columns).map(|(number, column)| format!("{column} = ?{number}")).collect();
        let sql = format!("UPDATE {table} SET {} WHERE id = ?1", changes.join(", "));
        Self { sql, shape: Shape::Update { table, columns } }
    }

    /// Whether this write may change what `read` returns. A read cannot see a table without naming it.
    pub fn may_change(&self, read: &Self) -> bool {
        match self.shape {
            Shape::Insert { table, .. } | Shape::Update { table, .. } => read.sql.contains(table),
            Shape::Select | Shape::Lock | Shape::LockKey => false,
        }
    }

    pub fn locks_key(&self) -> bool {
        matches!(self.shape, Shape::LockKey)
    }

    pub fn locks(&self) -> bool {
        matches!(self.shape, Shape::Lock)
    }
}

/// Each is a `static`, so its address identifies it.
impl PartialEq for Statement {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// A read with its parameters, which an operation can declare before it runs.
#[derive(Debug, PartialEq)]
pub struct Lookup<'a> {
    pub statement: &'static Statement,
    pub params: Vec<Value<'a>>,
}

impl Lookup<'_> {
    pub fn to_static(&self) -> Lookup<'static> {
        Lookup { statement: self.statement, params: self.params.iter().map(Value::to_static).collect() }
    }
}

/// Declares statements, each built at its first use.
macro_rules! statements {
    ($($name:ident = $statement:expr;)*) => {$(
        static $name: std::sync::LazyLock<$crate::store::Statement> = std::sync::LazyLock::new(|| $statement);
    )*};
}
pub(super) use statements;

macro_rules! lookup {
    ($statement:ident, $($value:expr),*) => {
        $crate::store::Lookup { statement: &$statement, params: vec![$($crate::store::Value::from($value)),*] }
    };
}
pub(super) use lookup;
