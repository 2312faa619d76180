//! What is particular to PostgreSQL. These need a real server: run `scripts/test.sh postgres`.

#[path = "../support/mod.rs"]
mod support;

mod locks;
mod opening;
mod outages;
mod server;
mod stores;
mod tls;
