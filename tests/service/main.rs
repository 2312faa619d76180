//! `ledger serve`, `ledger token` and the clients of a service, as real processes on loopback.

mod actors;
mod clients;
mod erasure;
#[path = "../support/globs.rs"]
mod globs;
mod health;
mod limits;
mod log;
mod protocol;
mod rig;
mod roles;
mod signin;
#[path = "../support/mod.rs"]
mod support;
mod tenants;
mod tokens;
mod versions;
mod waits;
