//! Performs the operations on a database: each loads, asks the core, and saves, in one transaction.

pub mod clock;
pub mod database;
pub mod ops;
pub mod settings_file;
pub mod store;
pub mod waiters;
