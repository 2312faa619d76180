//! What is particular to PostgreSQL. These need a real server: run `scripts/test.sh postgres`.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the tests of the service use the rest")]
#[path = "../service/rig.rs"]
mod rig;

#[path = "../support/format_1.rs"]
mod format_1;

#[path = "../support/globs.rs"]
mod globs;

mod connecting;
mod groups;
mod locks;
mod nodes;
mod opening;
mod outages;
mod plans;
mod pooler;
mod released;
mod round_trips;
mod server;
mod shared_keys;
mod standby;
mod stores;
mod tenants;
mod tls;
mod waits;
