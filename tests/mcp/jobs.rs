//! Several clients, restarts, and hooks that see the same calls.

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::{Done, Space, merged, until};

fn all_calls(space: &Space) -> Vec<Value> {
    space.json(&["query"])["calls"].as_array().unwrap().clone()
}

#[test]
fn an_unnamed_job_replays_only_what_a_dead_client_may_have_lost() {
    let space = Space::sqlite();
    for _ in 0..2 {
        let mut rig = Rig::with(&space, &[]);
        rig.executes(params("send"), said("before a clean exit"));
        rig.leave();
    }
    let mut rig = Rig::with(&space, &[]);
    rig.executes(params("send"), said("before a crash"));
    let Rig { mut process, client, server: _server } = rig;
    drop(client);
    process.wait();
    assert!(text(&Rig::with(&space, &[]).answered(params("send"))).contains("before a crash"));
}

#[test]
fn a_result_that_the_client_went_on_from_is_not_replayed() {
    let space = Space::sqlite();
    let to = |name: &str| json!({ "name": "send", "arguments": { "to": name } });
    let mut rig = Rig::with(&space, &[]);
    rig.executes(to("ana"), said("message 1"));
    rig.executes(to("bo"), said("message 2"));
    rig.crash();
    let mut rig = Rig::with(&space, &[]);
    assert!(text(&rig.answered(to("bo"))).contains("message 2"));
    rig.crash();
    let mut rig = Rig::with(&space, &[]);
    rig.executes(to("ana"), said("message 3"));
    rig.executes(to("bo"), said("message 4"));
}

#[test]
fn a_request_that_came_before_a_result_says_nothing_of_it() {
    let space = Space::sqlite();
    let mut rig = Rig::with(&space, &[]);
    let first = rig.start(1, params("send"));
    rig.start(2, params("look"));
    rig.server.reply(&first, said("message 1"));
    rig.client.result(1);
    rig.crash();
    assert!(text(&Rig::with(&space, &[]).answered(params("send"))).contains("message 1"));
}

#[test]
fn sessions_that_end_in_order_see_no_hold_warning_or_replay() {
    let space = Space::sqlite();
    for _ in 0..3 {
        let mut rigs = [Rig::with(&space, &[]), Rig::with(&space, &[])];
        for (rig, name) in [(0, "ana"), (1, "ana"), (1, "bo"), (0, "bo"), (0, "ana")] {
            rigs[rig].executes(json!({ "name": "send", "arguments": { "to": name } }), said("sent"));
        }
        let [one, two] = rigs;
        one.leave();
        two.leave();
    }
    Rig::with(&space, &[]).executes(params("send"), said("sent"));
}

#[test]
fn a_call_left_in_doubt_does_not_make_the_next_session_forget_the_others() {
    let space = Space::sqlite();
    let mut rig = Rig::with(&space, &[]);
    rig.executes(params("send"), said("message 1"));
    rig.exchange("tools/call", params("open"), merged(said("fetch failed"), json!({ "isError": true })));
    rig.leave();
    let mut rig = Rig::with(&space, &[]);
    rig.executes(params("send"), said("message 2"));
    assert!(text(&rig.answered(params("open"))).contains("may or may not"));
}

#[test]
fn a_write_that_may_have_acted_for_one_client_is_held_for_another() {
    let space = Space::new();
    let (mut one, mut two) = (Rig::new(&space), Rig::new(&space));
    one.exchange("tools/call", params("send"), merged(said("oops"), json!({ "isError": true })));
    assert!(text(&two.answered(params("send"))).contains("failed in another session"));
    one.leave();
    assert!(text(&two.answered(params("send"))).contains("may or may not"));
    two.resolve(&space.calls(None)[0], "rerun", json!({}));
    two.executes(params("send"), said("sent"));
    assert_eq!(statuses(&space), ["succeeded"]);
}

#[test]
fn another_clients_call_is_found_after_the_policy_has_changed() {
    let space = Space::new();
    let (mut one, mut two) = (Rig::new(&space), Rig::new(&space));
    one.executes(json!({ "name": "send", "arguments": { "to": "ana", "at": 1 } }), said("message 1"));
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\neffect = 'once'\nignore_fields = ['at']");
    assert!(text(&two.answered(params("send"))).contains("message 1"));
}

#[test]
fn a_named_job_remembers_its_writes_after_a_clean_exit() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.executes(params("send"), said("message 1"));
    rig.leave();
    assert!(text(&Rig::new(&space).answered(params("send"))).contains("message 1"));
}

#[test]
fn two_clients_in_one_folder_both_work() {
    let space = Space::sqlite();
    let mut rigs = [Rig::with(&space, &[]), Rig::with(&space, &[])];
    for turn in [0, 1, 0, 1] {
        rigs[turn].executes(params("send"), said("sent"));
    }
    let jobs: Vec<_> = all_calls(&space).iter().map(|call| call["job"].as_str().unwrap().to_owned()).collect();
    assert_eq!(jobs, [jobs[0].clone(), jobs[0].clone(), format!("{}~2", jobs[0]), format!("{}~2", jobs[0])]);
}

#[test]
fn clients_that_restart_in_another_order_repeat_no_write() {
    let space = Space::sqlite();
    let to = |name: &str| json!({ "name": "send", "arguments": { "to": name } });
    let (mut one, mut two) = (Rig::new(&space), Rig::new(&space));
    one.start(1, to("ana"));
    two.executes(to("bo"), said("sent to bo"));
    two.start(1, to("cy"));
    one.crash();
    two.crash();

    let (mut two, mut one) = (Rig::new(&space), Rig::new(&space));
    assert!(text(&two.answered(json!({ "name": "ledger_packet" }))).contains("\"cy\""));
    assert!(text(&two.answered(to("bo"))).contains("sent to bo"));
    assert!(text(&two.answered(to("cy"))).contains("may or may not"));
    assert!(text(&one.answered(to("ana"))).contains("may or may not"));
    assert_eq!(all_calls(&space).len(), 3);
}

#[test]
fn a_once_call_runs_once_among_all_clients() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\neffect = 'once'");
    let (mut one, mut two) = (Rig::new(&space), Rig::new(&space));
    let call = json!({ "name": "send", "arguments": { "to": "ana", "password": "hunter2" } });
    let first = one.start(1, call.clone());
    two.ask(1, call);
    two.quiet();
    one.server.reply(&first, said("message 1"));
    assert!(text(&two.client.result(1)).contains("message 1"));
}

#[test]
fn a_job_that_was_taken_over_runs_no_more_calls() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    rig.executes(params("look"), said("seen"));
    let other = space.start(json!({ "takeover": true }));
    assert!(text(&rig.answered(params("send"))).contains("run_live"));
    other.crash();
    rig.executes(params("send"), said("sent"));
}

#[test]
fn a_call_that_a_hook_began_is_recorded_once() {
    for (tool, call_id, meta) in [
        ("mcp__mail__send", json!("toolu_10"), json!({ "claudecode/toolUseId": "toolu_10" })),
        ("mcp__mail__send", json!("call_09"), json!({ "callId": "call_09" })),
        ("mcp_mail_send", Value::Null, json!({ "progressToken": "p" })),
    ] {
        let space = Space::sqlite();
        let mut hook = space.start(json!({ "style": "continue" }));
        hook.execute(&json!({ "tool": tool, "args": { "to": "ana" }, "call_id": call_id }));
        let mut rig = Rig::with(&space, &[]);
        rig.executes(json!({ "name": "send", "arguments": { "to": "bo" } }), said("another client's"));
        assert_eq!(all_calls(&space).len(), 2);
        rig.executes(merged(params("send"), json!({ "_meta": meta })), said("sent"));
        assert_eq!((all_calls(&space).len(), statuses(&space)), (2, vec!["running".to_owned()]));
    }
}

#[test]
fn a_hooks_call_is_finished_by_the_proxy_when_the_harness_dies() {
    let space = Space::sqlite();
    let mut hook = space.start(json!({ "style": "continue" }));
    hook.execute(&json!({ "tool": "mcp__mail__send", "args": { "to": "ana" }, "call_id": "c1" }));
    let mut rig = Rig::with(&space, &[]);
    let call = rig.start(1, merged(params("send"), json!({ "_meta": { "callId": "c1" } })));
    rig.server.send(json!({ "id": "q", "method": "ping" }));
    hook.crash();
    let (mut process, mut server) = rig.orphan();
    assert!(server.next()["error"].is_object());
    server.reply(&call, said("sent"));
    process.wait();
    assert_eq!((all_calls(&space).len(), statuses(&space)), (1, vec!["succeeded".to_owned()]));
}

#[test]
fn the_real_hooks_and_the_proxy_record_one_call() {
    for (harness, before, after, tool, meta) in [
        ("claude", "PreToolUse", "PostToolUse", "mcp__mail__send", json!({ "claudecode/toolUseId": "c1" })),
        ("codex", "PreToolUse", "PostToolUse", "mcp__mail__send", json!({ "callId": "c1" })),
        ("gemini", "BeforeTool", "AfterTool", "mcp_mail_send", json!({})),
    ] {
        let space = Space::sqlite();
        let hook = |event: &str| {
            let mut payload = json!({
                "hook_event_name": event, "session_id": "s1", "cwd": space.path(""),
                "tool_name": tool, "tool_input": { "to": "ana" }, "tool_response": said("sent"),
            });
            if harness != "gemini" {
                payload["tool_use_id"] = "c1".into();
            }
            space.write("event", payload.to_string());
            let stdin = std::fs::File::open(space.path("event")).unwrap();
            Done::of(space.command(&["hook", harness]).stdin(stdin)).exits(0);
        };
        hook(before);
        Rig::with(&space, &[]).executes(merged(params("send"), json!({ "_meta": meta })), said("sent"));
        hook(after);
        let [call] = &all_calls(&space)[..] else { panic!("not one call under {harness}") };
        assert_eq!((&call["tool"], &call["status"]), (&json!(tool), &json!("succeeded")));
    }
}

#[test]
fn an_agents_token_is_enough_to_find_calls_that_hold_secrets() {
    let host = Space::sqlite();
    let token = host.ledger(&["token", "create", "--role", "agent"]).exits(0).stdout;
    let announced = std::fs::File::create(host.path("announced")).unwrap();
    host.spawn(host.command(&["serve", "--listen", "127.0.0.1:0"]).stdout(announced));
    until("the service to listen", || host.read("announced").ends_with('\n'));
    let url = host.read("announced").split_whitespace().nth(2).unwrap().to_owned();
    let mut space = Space::sqlite();
    space.env.extend([("LEDGER_DB".to_owned(), url), ("LEDGER_TOKEN".to_owned(), token)]);
    let args = json!({ "to": "ana", "password": "hunter2" });
    let call = json!({ "name": "send", "arguments": args });

    let mut hook = space.start(json!({ "style": "continue" }));
    hook.execute(&json!({ "tool": "mcp_mail_send", "args": args }));
    let mut one = Rig::with(&space, &[]);
    one.executes(call.clone(), said("sent"));
    assert_eq!(all_calls(&host).len(), 1);
    hook.crash();

    one.start(1, call.clone());
    one.cancel(1);
    one.quiet();
    let mut two = Rig::with(&space, &[]);
    assert!(text(&two.answered(call)).contains("may or may not"));
    two.executes(json!({ "name": "send", "arguments": { "to": "ana", "password": "other" } }), said("sent"));
}

#[test]
fn under_hooks_a_write_that_ended_after_the_harness_gave_up_is_not_repeated() {
    for harness in ["claude", "codex"] {
        let space = Space::sqlite();
        let before = |id: &str| {
            let payload = json!({
                "hook_event_name": "PreToolUse", "session_id": "s1", "cwd": space.path(""),
                "tool_name": "mcp__mail__send", "tool_input": { "to": "ana" }, "tool_use_id": id,
            });
            space.write("event", payload.to_string());
            let stdin = std::fs::File::open(space.path("event")).unwrap();
            Done::of(space.command(&["hook", harness]).stdin(stdin)).exits(0).stdout
        };
        assert_eq!(before("c1"), "");
        let mut rig = Rig::with(&space, &[]);
        let request = rig.start(1, merged(params("send"), json!({ "_meta": { "callId": "c1" } })));
        rig.cancel(1);
        rig.quiet();
        rig.server.reply(&request, said("sent"));
        rig.quiet();
        let denial = before("c2");
        assert!(denial.contains("this call succeeded"), "{harness}: {denial}");
    }
}

#[test]
fn under_hooks_an_error_is_judged_by_what_the_proxy_saw() {
    let space = Space::sqlite();
    let hook = |event: &str, id: &str| {
        let payload = json!({
            "hook_event_name": event, "session_id": "s1", "cwd": space.path(""), "error": "no such field",
            "tool_name": "mcp__mail__send", "tool_input": { "to": "ana" }, "tool_use_id": id,
        });
        space.write("event", payload.to_string());
        let stdin = std::fs::File::open(space.path("event")).unwrap();
        Done::of(space.command(&["hook", "claude"]).stdin(stdin)).exits(0).stdout
    };
    assert_eq!(hook("PreToolUse", "c1"), "");
    let mut rig = Rig::with(&space, &[]);
    let request = rig.start(1, merged(params("send"), json!({ "_meta": { "claudecode/toolUseId": "c1" } })));
    rig.server.send(json!({ "id": 1, "error": { "code": -32602, "message": "no such field" } }));
    rig.client.next();
    assert_eq!(hook("PostToolUseFailure", "c1"), "");
    let [call] = &all_calls(&space)[..] else { panic!("not one call") };
    assert_eq!(request["params"]["_meta"][KEY], call["downstream_key"]);
    assert_eq!(hook("PreToolUse", "c2"), "");
}
