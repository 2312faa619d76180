//! Tokens that are tied to jobs, where PostgreSQL does the filtering and the locking.

use serde_json::json;

use crate::nodes::{node, nodes};
use crate::server::Database;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_glob_means_the_same_in_every_statement() {
    crate::globs::lists_and_lookups_agree(&node(&Database::new(), ""));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_that_ask_at_once_give_one_execution_for_each_tenant() {
    let database = Database::new();
    let nodes = nodes(&database);
    let tokens =
        ["a/*", "b/*"].map(|jobs| nodes[0].space.ledger(&["token", "create", "--role", "agent", "--jobs", jobs]));
    let refund = json!({ "tool": "t", "args": {}, "rules": [{ "tool": "t", "effect": "once", "scope": "ledger" }] });
    let begins = (0..12).map(|number| {
        let (node, token) = (&nodes[number / 6], tokens[number % 2].stdout.trim());
        let job = json!({ "job": format!("{}/{number}", ["a", "b"][number % 2]) });
        (node, token, node.in_new_run(token, job, refund.clone()))
    });
    let begins = Vec::from_iter(begins);
    let pending = Vec::from_iter(begins.iter().map(|(node, token, begin)| node.begin_post(token, "call.begin", begin)));
    let executed = pending.into_iter().enumerate().map(|(number, pending)| (number % 2, pending.answer().ok()));
    let mut tenants = Vec::from_iter(executed.filter(|(_, it)| it["verdict"] == "execute").map(|(tenant, _)| tenant));
    tenants.sort_unstable();
    assert_eq!(tenants, [0, 1]);
}
