//! Which job a server gets, as its secrets change and as releases mask more of them.

use ledger_core::model::Digest;
use serde_json::{Value, json};

use crate::rig::*;
use crate::support::Space;

const HELD: &str = "may or may not";

fn server<'a>(token: &'a str, database: &'a str) -> [&'a str; 4] {
    ["--token", token, "--database", database]
}

fn jobs(space: &Space) -> Vec<Value> {
    space.json(&["status"])["jobs"].as_array().unwrap().clone()
}

/// What the first release left when it was killed in mid-call.
fn first_releases_job(space: &mut Space, arguments: &[&str]) {
    let home = space.db().parent().unwrap().display().to_string();
    let words: Vec<_> = [&[&home, "sh", "-c", SERVER], arguments].concat().into_iter().map(str::as_bytes).collect();
    space.job = format!("mcp-sh-{}", &Digest::of_parts(&words).short()[..8]);
    let mut run = space.start(json!({ "style": "continue" }));
    run.execute(&json!({ "tool": "send", "args": { "to": "ana" } }));
    run.crash();
}

#[test]
fn a_new_token_keeps_the_job_and_another_database_does_not() {
    let space = Space::sqlite();
    let mut rig = Rig::of_server(&space, &server("first-token", "shop"));
    rig.start(1, params("send"));
    rig.crash();
    Rig::of_server(&space, &server("first-token", "blog")).executes(params("send"), said("sent"));
    let hold = text(&Rig::of_server(&space, &server("second-token", "shop")).answered(params("send")));
    assert!(hold.contains(HELD) && hold.contains("If another account made it"), "{hold}");
    assert_eq!(jobs(&space).len(), 2);
}

#[test]
fn another_account_gets_no_receipt_and_leaves_it_for_its_owner() {
    for variable in [None, Some("SHOP_API_KEY"), Some("AWS_PROFILE")] {
        let mut space = Space::sqlite();
        let mut account = |name: &str| {
            space.env.extend(variable.map(|variable| (variable.to_owned(), name.to_owned())));
            Rig::of_server(&space, &server(if variable.is_some() { "one-token" } else { name }, "shop"))
        };
        let mut rig = account("first-token");
        rig.executes(params("send"), said("private"));
        rig.crash();

        let mut rig = account("other-token");
        let reworded = json!({ "name": "send", "arguments": { "to": "Ana" } });
        for call in [json!({ "name": "ledger_packet" }), json!({ "name": "ledger_lookup" }), reworded, params("send")] {
            let shown = text(&rig.answered(call));
            assert!(shown.contains("other credentials") && !shown.contains("private"), "{variable:?}: {shown}");
        }
        rig.executes(params("send"), said("the other's"));
        rig.executes(params("send"), said("the other's"));
        rig.leave();

        assert!(text(&account("first-token").answered(params("send"))).contains("private"), "{variable:?}");
        assert_eq!(jobs(&space).len(), 1);
    }
}

#[test]
fn a_once_call_under_other_credentials_is_neither_repeated_nor_taken_for_done() {
    let space = Space::sqlite();
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\neffect = 'once'");
    let mut first = Some(Rig::of_server(&space, &server("first-token", "shop")));
    first.as_mut().unwrap().executes(params("send"), said("private"));
    let mut other = Rig::of_server(&space, &server("other-token", "shop"));
    for _ in 0..3 {
        let refusal = other.answered(params("send"));
        assert!(refusal["isError"] == true && text(&refusal).contains("--job"), "{refusal}");
        assert!(!refusal.to_string().contains("private"));
        first.take().into_iter().for_each(Rig::leave);
    }
}

#[test]
fn the_first_releases_job_stays_the_servers_through_later_tokens() {
    let mut space = Space::sqlite();
    first_releases_job(&mut space, &server("first-token", "shop"));
    for token in ["first-token", "second-token", "third-token"] {
        let mut rig = Rig::of_server(&space, &server(token, "shop"));
        assert!(text(&rig.answered(params("send"))).contains(HELD), "{token}");
        rig.leave();
    }
    assert_eq!(jobs(&space).len(), 1);
    Rig::of_server(&space, &server("first-token", "blog")).executes(params("send"), said("sent"));
}

#[test]
fn a_call_in_doubt_guards_though_the_token_changed_with_the_release() {
    let mut space = Space::sqlite();
    first_releases_job(&mut space, &server("first-token", "shop"));
    let mut rig = Rig::of_server(&space, &server("second-token", "shop"));
    rig.executes(json!({ "name": "send", "arguments": { "to": "bo" } }), said("sent"));
    assert!(text(&rig.answered(params("send"))).contains(HELD));
    rig.resolve(&space.calls(None)[0], "adopt", json!({ "result": said("message 1") }));
    assert!(text(&rig.answered(params("send"))).contains("message 1"));
}

#[test]
fn a_job_that_was_named_under_other_masking_is_found_by_its_label() {
    let mut space = Space::sqlite();
    let mut rig = Rig::of_server(&space, &server("first-token", "shop"));
    rig.executes(params("look"), said("seen"));
    rig.leave();
    let exact = jobs(&space)[0]["labels"]["mcp_command"].take();
    space.job = "mcp-sh-00000000".to_owned();
    let mut run = space.start(json!({ "style": "continue", "labels": { "mcp_command": exact, "mcp_server": "0" } }));
    run.execute(&json!({ "tool": "send", "args": { "to": "ana" } }));
    run.crash();
    for token in ["first-token", "second-token"] {
        let mut rig = Rig::of_server(&space, &server(token, "shop"));
        assert!(text(&rig.answered(params("send"))).contains(HELD), "{token}");
        rig.leave();
    }
}
