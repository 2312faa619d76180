//! The rules, through `ledger rpc` and the command line. They hold on every store.

mod approvals;
mod checkpoints;
mod cut_off;
mod divergence;
mod doubt;
mod erasure;
mod exec;
mod feed;
mod identity;
mod ledger_tools;
mod limits;
mod model;
mod origins;
mod outcomes;
mod outputs;
mod periods;
mod plans;
mod programs;
mod protocol;
mod recovery;
mod replies;
mod report_files;
mod reports;
mod scopes;
mod scripts;
mod searches;
mod secrets;
mod settling;
mod starts;
#[path = "../support/mod.rs"]
mod support;
mod turns;
mod variables;
mod waiting_commands;
mod waits;
mod warnings;

use serde_json::{Value, json};

/// A call of `tool` with those arguments.
fn call(tool: &str, args: Value) -> Value {
    json!({ "tool": tool, "args": args })
}

fn with_effect(tool: &str, effect: &str) -> Value {
    json!({ "tool": tool, "args": {}, "effect": effect })
}

fn none() -> Value {
    json!({})
}
