//! Effects, outcomes, holds and the proxy's own tools.

use serde_json::json;

use crate::rig::*;
use crate::support::Space;

fn effects(space: &Space) -> Vec<String> {
    space.calls(None).iter().map(|call| call["effect"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn effects_come_from_the_policy_and_else_from_annotations() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    ["send", "look", "put"].into_iter().for_each(|tool| rig.executes(params(tool), said("ok")));
    let policy = "[[rule]]\ntool = 'send'\neffect = 'read'\n[[rule]]\ntool = 'look'\neffect = 'write'\n\
                  [[rule]]\ntool = 'put'\nignore_fields = ['at']";
    space.write("ledger.toml", policy);
    ["send", "look", "put"].into_iter().for_each(|tool| rig.executes(params(tool), said("ok")));
    assert_eq!(effects(&space), ["write", "read", "idempotent", "read", "write", "idempotent"]);
}

#[test]
fn the_proxy_lists_the_tools_itself_when_the_client_has_not_or_they_changed() {
    let space = Space::new();
    let mut rig = Rig::bare(&space, &["--job", &space.job]);
    for (id, tools) in [(1, tools()), (2, json!([{ "name": "look" }]))] {
        rig.ask(id, stateless(params("look")));
        let first = rig.server.expect("tools/list");
        assert_eq!(first["params"], stateless(json!({})));
        rig.server.reply(&first, json!({ "tools": [], "nextCursor": "next" }));
        let second = rig.server.expect("tools/list");
        assert_eq!(second["params"]["cursor"], "next");
        rig.server.reply(&second, json!({ "tools": tools }));
        let call = rig.server.expect("tools/call");
        rig.server.reply(&call, said("seen"));
        rig.client.result(id);
        rig.server.send(json!({ "method": "notifications/tools/list_changed" }));
        rig.client.expect("notifications/tools/list_changed");
    }
    assert_eq!(effects(&space), ["read", "write"]);
}

#[test]
fn a_write_that_the_client_means_to_repeat_runs_again() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.executes(params("send"), said("first"));
    rig.executes(params("send"), said("second"));
    assert_eq!(statuses(&space), ["succeeded", "succeeded"]);
}

#[test]
fn a_cut_off_write_is_held_until_the_model_settles_it() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.start(1, params("send"));
    rig.start(2, params("look"));
    rig.crash();

    let mut rig = Rig::new(&space);
    let call = space.calls(None).remove(0);
    let way_out =
        format!("ledger_resolve {{\"idempotency_key\": \"{}", &call["idempotency_key"].as_str().unwrap()[..8]);
    assert!(text(&rig.answered(json!({ "name": "ledger_packet" }))).contains(&way_out));
    let held = rig.answered(params("send"));
    assert!(held["isError"] == true && text(&held).contains(&way_out), "{held}");
    rig.executes(params("look"), said("nothing was sent"));
    assert_eq!(rig.resolve(&call, "rerun", json!({ "reason": " " }))["isError"], true);
    assert_eq!(rig.resolve(&call, "rerun", json!({}))["isError"], false);
    rig.executes(params("send"), said("sent"));
    rig.leave();
    assert_eq!(statuses(&space), ["succeeded", "succeeded"]);
    assert_eq!(space.json(&["status", &space.job])["status"], "succeeded");
}

#[test]
fn when_the_server_dies_its_calls_are_in_doubt() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.start(1, params("send"));
    rig.server.write("{\"id\":1,\"result\":{\"content\":[");
    rig.server.close();
    assert_eq!(rig.process.wait(), 7);
    assert_eq!(rig.client.line(), b"");
    assert_eq!(statuses(&space), ["in_doubt"]);
}

#[test]
fn only_a_person_approves() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\napproval = true");
    let mut rig = Rig::new(&space);
    assert!(text(&rig.answered(params("send"))).contains("a person must approve"));
    let call = space.calls(None).remove(0);
    for action in ["approve", "deny", "same", "gone", "invalidate", "rerun", "adopt"] {
        assert_eq!(rig.resolve(&call, action, json!({}))["isError"], true, "{action}");
    }
    assert_eq!(statuses(&space), ["awaiting_approval"]);
    space.ledger(&["resolve", call["idempotency_key"].as_str().unwrap(), "approve", "--reason", "fine"]).exits(0);
    rig.executes(params("send"), said("sent"));
}

#[test]
fn the_model_cannot_settle_another_jobs_call() {
    let space = Space::new();
    let mut harness = space.start(json!({}));
    let begun = harness.execute(&json!({ "tool": "pay", "args": {} }));
    harness.crash();
    assert_eq!(Rig::with(&space, &[]).resolve(&begun, "rerun", json!({}))["isError"], true);
    assert_eq!(statuses(&space), ["in_doubt"]);
}

#[test]
fn a_write_is_refused_once_the_ledger_has_vanished() {
    let space = Space::sqlite();
    let mut rig = Rig::new(&space);
    rig.executes(params("send"), said("sent"));
    space.sh("rm -r .ledger").exits(0);
    assert!(text(&rig.answered(params("send"))).contains("deleted, moved or replaced"));
    assert!(!space.db().exists());
}
