//! `ledger mcp`, with each test playing both the client and the server.

mod cancelling;
mod errors;
mod fuzz;
mod identity;
mod jobs;
mod passing;
mod recording;
mod replaying;
mod rig;
mod rounds;
#[path = "../support/mod.rs"]
mod support;
