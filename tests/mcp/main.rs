//! `ledger mcp`, with each test playing both the client and the server.

mod cancelling;
mod errors;
mod fuzz;
mod identity;
mod jobs;
mod login;
mod passing;
mod recording;
mod remote;
mod replaying;
mod rig;
mod rounds;
#[path = "../support/mod.rs"]
mod support;
mod web;
