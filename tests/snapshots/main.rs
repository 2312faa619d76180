//! Pins what people and models read. After a change that is meant, run
//! `INSTA_UPDATE=always cargo test --test snapshots` and review the diff of `expected/`.
#![allow(dead_code, reason = "the rigs belong to other test binaries, and only a part of each is used")]

#[path = "../hooks/agent.rs"]
mod agent;
mod messages;
#[path = "../mcp/rig.rs"]
mod proxy;
mod reference;
mod reports;
#[path = "../service/rig.rs"]
mod service;
#[path = "../support/mod.rs"]
mod support;
mod transcript;
