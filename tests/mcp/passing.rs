//! What must go through untouched, and input that must not.

use serde_json::json;

use crate::rig::*;
use crate::support::Space;

#[test]
fn other_messages_pass_byte_for_byte_both_ways() {
    let space = Space::sqlite();
    let mut rig = Rig::bare(&space, &[]);
    let deep = format!("{}\n", "[".repeat(100_000));
    let lines: [&[u8]; 11] = [
        b"{ \"method\":\"initialize\", \"id\":0, \"params\":{\"n\":1.10,\"big\":123456789012345678901234567890} }\r\n",
        b"{\"id\":\"probe\",\"method\":\"server/discover\",\"params\":{\"s\":\"\\ud83d\"}}\n",
        b"{\"id\":0,\"result\":{\"task\":{\"taskId\":\"t\"}}}\n",
        b"{\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":5}}\n",
        b"[{\"id\":8,\"result\":{}}, {\"id\":9,\"error\":{}}]\n",
        b"not json \xff\xfe\n",
        b"{\"method\":\"\n",
        b"\xef\xbb\xbf{\"id\":[1],\"method\":7}\n",
        b"[]\n",
        b"\n",
        deep.as_bytes(),
    ];
    for line in lines {
        rig.client.write(line);
        assert_eq!(rig.server.line(), line);
        rig.server.write(line);
        assert_eq!(rig.client.line(), line);
    }
    rig.leave();
    assert_eq!(space.json(&["status"])["jobs"], json!([]));
}

#[test]
fn a_recorded_call_and_its_result_pass_byte_for_byte_but_for_the_key() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let call = "{\"id\": 1.0, \"method\":\"tools\\/call\",\"params\":{\"name\":\"send\",\"arguments\":{\"n\":9007199254740993}}}\r\n";
    rig.client.write(call);
    let passed = String::from_utf8(rig.server.line()).unwrap();
    let meta = format!("\"_meta\":{},", json!({ KEY: space.calls(None)[0]["downstream_key"] }));
    assert_eq!(passed, call.replace("\"name\"", &format!("{meta}\"name\"")));
    // The server's own requests have ids of their own.
    rig.server.send(json!({ "id": 1, "method": "roots/list" }));
    rig.client.expect("roots/list");
    assert_eq!(statuses(&space), ["running"]);
    let answer = "{\"result\": {\"content\":[], \"n\":NaN}, \"id\":1}\n";
    rig.server.write(answer);
    assert_eq!(rig.client.line(), answer.as_bytes());
    assert_eq!(statuses(&space), ["succeeded"]);
    assert_eq!(space.calls(None)[0]["args"]["n"], 9_007_199_254_740_993_u64);
}

#[test]
fn the_two_tools_are_added_to_the_first_page_only() {
    let space = Space::new();
    let mut rig = Rig::bare(&space, &[]);
    let first = rig.exchange("tools/list", json!({}), json!({ "tools": tools(), "nextCursor": "2" }));
    let listed = first["tools"].as_array().unwrap();
    assert_eq!((&listed[..5], &first["nextCursor"]), (&tools().as_array().unwrap()[..], &json!("2")));
    assert_eq!(
        listed[5..].iter().map(|tool| &tool["name"]).collect::<Vec<_>>(),
        ["ledger_packet", "ledger_lookup", "ledger_resolve"]
    );
    let last = json!({ "tools": [{ "name": "more" }] });
    assert_eq!(rig.exchange("tools/list", json!({ "cursor": "2" }), last.clone()), last);
}

#[test]
fn a_call_that_cannot_be_recorded_never_reaches_the_server() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let deep = format!("{}{}", "[".repeat(50_000), "]".repeat(50_000));
    for (params, cause) in [
        (r#"{"name":"send","arguments":{"n":NaN}}"#.to_owned(), "not valid JSON"),
        (format!(r#"{{"name":"send","arguments":{deep}}}"#), "nest deeper"),
        ("null".to_owned(), "`name`"),
    ] {
        rig.client.write(format!("{{\"id\":1,\"method\":\"tools/call\",\"params\":{params}}}\n"));
        assert!(rig.client.next()["error"]["message"].as_str().unwrap().contains(cause));
    }
    rig.client.send(json!({ "method": "tools/call", "params": params("send") }));
    space.write("ledger.toml", "[[rule]]\nefect = 1");
    let refused = rig.answered(params("send"));
    assert!(refused["isError"] == true && text(&refused).contains("ledger.toml"), "{refused}");
    space.write("ledger.toml", "");
    rig.executes(params("send"), said("sent"));
}

#[test]
fn the_calls_of_a_batch_are_recorded_and_answered_as_a_batch() {
    let space = Space::new();
    let mut rig = Rig::new(&space);
    let call = |id: u32, tool| json!({ "id": id, "method": "tools/call", "params": params(tool) });
    rig.client
        .write(format!("{}\n", json!([call(1, "send"), call(2, "ledger_packet"), { "id": 3, "method": "ping" }])));
    let (send, ping) = (rig.server.expect("tools/call"), rig.server.expect("ping"));
    rig.server.write(format!(
        "{}\n",
        json!([{ "id": send["id"], "result": said("sent") }, { "id": ping["id"], "result": {} }])
    ));
    let answers = rig.client.next();
    assert_eq!(answers.as_array().unwrap().iter().map(|answer| &answer["id"]).collect::<Vec<_>>(), [2, 1, 3]);
    assert_eq!(statuses(&space), ["succeeded"]);
}

#[test]
fn a_client_that_closes_its_input_at_once_still_gets_its_answers() {
    let space = Space::new();
    let mut rig = Rig::bare(&space, &["--job", &space.job]);
    rig.ask(1, params("send"));
    rig.client.close();
    let listing = rig.server.expect("tools/list");
    rig.server.reply(&listing, json!({ "tools": tools() }));
    let call = rig.server.expect("tools/call");
    rig.server.reply(&call, said("sent"));
    assert_eq!(rig.client.result(1), said("sent"));
    rig.leave();
}

#[test]
fn large_messages_in_both_directions_do_not_deadlock() {
    let space = Space::new();
    let line = format!("{{\"method\":\"notifications/x\",\"params\":\"{}\"}}\n", "x".repeat(300_000));
    space.write("input", line.repeat(10));
    assert_eq!(space.sh("ledger mcp -- cat <input").exits(0).stdout, line.repeat(10));
}

#[test]
fn a_server_that_cannot_start_is_named() {
    Space::new().ledger(&["mcp", "--", "./no-such-server"]).exits(1).says("starting the server ./no-such-server");
}
