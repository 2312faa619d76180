//! What is particular to PostgreSQL. These need a real server: run `scripts/test.sh postgres`.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the tests of the service use the rest")]
#[path = "../service/rig.rs"]
mod rig;

mod groups;
mod locks;
mod nodes;
mod opening;
mod outages;
mod round_trips;
mod server;
mod stores;
mod tls;
