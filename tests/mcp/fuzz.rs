//! Garbled messages from both sides. scripts/campaigns/faults.sh runs the long form.

use std::io::{Read, Write};
use std::os::fd::AsFd;

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::Space;
use crate::support::dice::{Dice, setting};

/// What arrives before the message of that method, as far as it is JSON.
fn until_mark(end: &mut End<impl Read + AsFd, impl Write>, mark: &str) -> Vec<Value> {
    let read = |line: Vec<u8>| {
        assert!(!line.is_empty(), "the proxy has ended");
        serde_json::from_slice::<Value>(&line).unwrap_or_default()
    };
    std::iter::repeat_with(|| read(end.line())).take_while(|message| message["method"] != mark).collect()
}

#[test]
fn no_garbled_message_stops_the_proxy_or_lets_a_call_pass_unrecorded() {
    let (space, mut dice, mut calls_passed) = (Space::sqlite(), Dice::new("mcp"), 0);
    let mut rig = Rig::new(&space);
    for number in 0..setting("FUZZ_CASES", 150) * 3 {
        let arguments = json!({ "to": format!("ana{number}x") });
        let call = json!({ "name": format!("send{number}"), "arguments": arguments, "_meta": { "progressToken": 1 } });
        let request =
            |method: &str, params| json!({ "jsonrpc": "2.0", "id": number, "method": method, "params": params });
        let resolve = json!({ "idempotency_key": "ab", "action": "skip", "reason": "looked" });
        let message = match dice.below(8) {
            0 => request("notifications/cancelled", json!({ "requestId": number.saturating_sub(1) })),
            1 => request("tasks/get", json!({ "taskId": "t" })),
            2 => request("tools/call", json!({ "name": "ledger_resolve", "arguments": resolve })),
            3 => json!([request("tools/call", call)]),
            _ => request("tools/call", call),
        };
        rig.client.write([dice.garbled(message), b"\n".to_vec()].concat());
        rig.client.send(json!({ "method": "mark" }));
        for passed in until_mark(&mut rig.server, "mark") {
            let passed = passed.get(0).unwrap_or(&passed);
            if passed["method"] == "tools/list" {
                rig.server.reply(passed, json!({ "tools": tools() }));
            }
            if passed["method"] != "tools/call" {
                continue;
            }
            calls_passed += 1;
            let newest = ["query", "--job", &space.job, "--status", "running", "--newest-first", "--limit", "20"];
            // Line by line, since half a surrogate in one call is more than this parser takes.
            let listed = space.ledger(&[&newest[..], &["--format", "jsonl"]].concat()).exits(0).stdout;
            let mut calls = listed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            assert!(calls.any(|call| call["tool"] == passed["params"]["name"]), "{passed}");
            let results =
                [said("sent"), json!({ "isError": true }), json!({ "task": { "taskId": "t", "status": "working" } })];
            let answer = json!({ "jsonrpc": "2.0", "id": passed["id"], "result": dice.pick(&results) });
            rig.server.write([dice.garbled(answer), b"\n".to_vec()].concat());
        }
        rig.server.send(json!({ "method": "mark" }));
        until_mark(&mut rig.client, "mark");
    }
    assert!(calls_passed > 20);
    rig.crash();
    space.ledger(&["verify"]).exits(0);
}
