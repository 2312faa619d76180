//! `ledger mcp --url`: what crosses HTTP, and what each way of failing leaves on record.

use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::{Space, merged};
use crate::web::*;

const HELD: &str = "may or may not";

#[test]
fn a_write_carries_its_key_and_the_users_headers() {
    let (mut space, web) = (Space::sqlite(), Web::new());
    space.env.push(("TOKEN".into(), "plain-looking-value".into()));
    let mut remote = Remote::stateless(&space, &web, &["--header", "Authorization: Bearer ${TOKEN}"]);
    remote.ask(1, stateless(params("send")));
    let call = web.expect("tools/call");
    let key = space.calls(None)[0]["downstream_key"].take();
    assert_eq!([&json!(call.header("idempotency-key")), &call.json()["params"]["_meta"][KEY]], [&key, &key]);
    assert_eq!(
        ["authorization", "mcp-protocol-version", "mcp-method", "mcp-name"].map(|name| call.header(name)),
        ["Bearer plain-looking-value", "2026-07-28", "tools/call", "send"]
    );
    call.reply(said("sent"));
    assert_eq!(remote.client.result(1), said("sent"));

    remote.ask(2, stateless(params("look")));
    let read = web.expect("tools/call");
    assert_eq!(read.header("idempotency-key"), "");
    read.respond(401, "", &json!("plain-looking-value is not valid"));
    assert!(remote.error(2).contains("401"));
    assert_eq!(statuses(&space), ["succeeded", "failed"]);
    assert!(is_stored(&space, "is not valid") && !is_stored(&space, "plain-looking-value"));
}

#[test]
fn a_token_that_a_refusal_quotes_escaped_reaches_neither_the_client_nor_the_ledger() {
    let (mut space, web) = (Space::sqlite(), Web::new());
    space.env.push(("SHOP".into(), "q7Zr/Kp2+vX9m==".into()));
    let mut remote = Remote::stateless(&space, &web, &["--header", "Authorization: Bearer ${SHOP}"]);
    remote.ask(1, stateless(params("send")));
    let body = r#"{"error":{"code":-32000,"message":"not q7Zr%2FKp2%2BvX9m%3D%3D nor q7Zr\/Kp2\u002BvX9m=="}}"#;
    web.expect("tools/call").write(&format!("HTTP/1.1 401 X\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    assert!(remote.error(1).starts_with("not [masked] nor [masked]"));
    assert!(is_stored(&space, "nor [masked]") && !is_stored(&space, "q7Zr"));
}

#[test]
fn each_round_of_a_call_has_a_header_key_of_its_own() {
    let (space, web) = (Space::new(), Web::new());
    let mut remote = Remote::stateless(&space, &web, &[]);
    let keys = [json!({}), json!({ "requestState": "S1" })].map(|more| {
        remote.ask(1, stateless(merged(params("send"), more)));
        let round = web.expect("tools/call");
        let keys = (round.header("idempotency-key").to_owned(), round.json()["params"]["_meta"][KEY].take());
        round.reply(json!({ "resultType": "input_required", "requestState": "S1" }));
        remote.client.result(1);
        keys
    });
    assert!(keys[0].0 != keys[1].0 && keys[0].1 == keys[1].1, "{keys:?}");
}

#[test]
fn a_write_whose_answer_is_lost_is_in_doubt_and_not_sent_again() {
    let ways: [fn(Request); 8] = [
        drop,
        |call| call.respond(502, "", &json!("Bad Gateway")),
        |call| call.respond(500, "", &json!({ "id": null, "error": { "code": -32602, "message": "no" } })),
        |call| call.respond(202, "", &Value::Null),
        |call| call.respond(200, "", &json!({ "error": "not JSON-RPC" })),
        |call| call.write("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{\"id\":1,\"result\":{}"),
        |call| call.write("HTTP/1.1 200 OK\r\n\r\n{\"id\":1,\"result\":{}"),
        |call| call.stream("data: {\"id\":1,\"result\":{}}"),
    ];
    for (number, fail) in ways.into_iter().enumerate() {
        let (space, web) = (Space::new(), Web::new());
        let mut remote = Remote::stateless(&space, &web, &[]);
        remote.ask(1, params("send"));
        fail(web.expect("tools/call"));
        assert!(remote.error(1).contains("may have taken effect"), "{number}");
        assert_eq!(statuses(&space), ["in_doubt"], "{number}");
        remote.ask(2, params("send"));
        assert!(text(&remote.client.result(2)).contains(HELD));
        remote.quiet(&web);
    }
}

#[test]
fn a_once_call_that_never_left_can_be_asked_for_again() {
    let (space, web) = (Space::new(), Web::new());
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\neffect = 'once'");
    let mut remote = Remote::stateless(&space, &web, &[]);
    drop(web);
    for id in [1, 2] {
        remote.ask(id, params("send"));
        assert!(remote.error(id).starts_with("not sent: 127.0.0.1 cannot be reached"));
    }
    assert_eq!(statuses(&space), ["failed"]);
}

#[test]
fn a_broken_stream_is_resumed_from_its_last_event() {
    let (space, web) = (Space::new(), Web::new());
    let (mut remote, _own) = Remote::in_session(&space, &web);
    remote.ask(1, params("send"));
    let call = web.expect("tools/call");
    let response = call.response(said("sent"));
    call.stream("id: e1\nretry: 10\ndata:\n\nid: e2\ndata: {\"method\":\ndata: \"mark\"}\n\nid: e3\ndata: {\"cut");
    remote.client.expect("mark");
    drop(call);
    web.next("GET /mcp").respond(503, "", &Value::Null);
    let rest = web.next("GET /mcp");
    assert_eq!([rest.header("last-event-id"), rest.header("mcp-session-id")], ["e2", "s1"]);
    rest.stream(&format!("id: e3\r\ndata: {response}\r\n\r\n"));
    assert_eq!(remote.client.result(1), said("sent"));
    assert_eq!(statuses(&space), ["succeeded"]);
    rest.expect_close();
}

#[test]
fn a_stream_that_cannot_be_resumed_leaves_its_write_in_doubt() {
    let (space, web) = (Space::new(), Web::new());
    let (mut remote, _own) = Remote::in_session(&space, &web);
    remote.ask(1, params("send"));
    web.expect("tools/call").stream("id: e1\nretry: 10\ndata:\n\n");
    web.next("GET /mcp").respond(404, "", &Value::Null);
    assert!(remote.error(1).contains("may have taken effect"));
    assert_eq!(statuses(&space), ["in_doubt"]);
}

#[test]
fn the_servers_own_stream_reaches_the_client_and_the_session_is_ended() {
    let (space, web) = (Space::new(), Web::new());
    let (mut remote, own) = Remote::in_session(&space, &web);
    own.stream("data: {\"id\":\"q\",\"method\":\"roots/list\"}\n\n");
    let question = remote.client.expect("roots/list");
    remote.client.reply(&question, json!({ "roots": [] }));
    remote.client.close();
    let answer = web.next("POST /mcp");
    assert_eq!(answer.json()["id"], "q");
    answer.respond(202, "", &Value::Null);
    assert_eq!(web.next("DELETE /mcp").header("mcp-session-id"), "s1");
    assert_eq!(remote.process.wait(), 0);
}

#[test]
fn an_expired_session_is_opened_again_and_only_a_read_is_sent_again() {
    for tool in ["look", "send", "put"] {
        let (space, web) = (Space::new(), Web::new());
        let (mut remote, _own) = Remote::in_session(&space, &web);
        remote.ask(1, params(tool));
        let gone = json!({ "id": null, "error": { "code": -32001, "message": "Session not found" } });
        web.expect("tools/call").respond(404, "", &gone);
        web.open_session("s2").respond(202, "", &Value::Null);
        if tool != "look" {
            assert!(remote.error(1).contains("not sent again"));
            assert_eq!(statuses(&space), ["failed"]);
            remote.ask(1, params(tool));
        }
        let mut requests = [web.next(""), web.next("")];
        requests.sort_by_key(|request| request.line.clone());
        let [_own, call] = requests;
        assert_eq!(call.header("mcp-session-id"), "s2");
        call.reply(said("done"));
        assert_eq!(remote.client.result(1), said("done"));
    }
}

#[test]
fn a_write_after_a_pause_does_not_meet_an_expired_session() {
    let (space, web) = (Space::new(), Web::new());
    let (mut remote, _own) = Remote::in_session(&space, &web);
    std::thread::sleep(Duration::from_millis(10_100));
    remote.ask(1, params("send"));
    web.expect("ping").respond(404, "", &Value::Null);
    web.open_session("s2").respond(202, "", &Value::Null);
    let mut requests = [web.next(""), web.next("")];
    requests.sort_by_key(|request| request.line.clone());
    let [_own, ping] = requests;
    ping.reply(json!({}));
    web.expect("tools/call").reply(said("sent"));
    assert_eq!(remote.client.result(1), said("sent"));
}

#[test]
fn escape_is_posted_in_a_session_and_closes_the_stream_without_one() {
    let (space, web) = (Space::new(), Web::new());
    let (mut remote, _own) = Remote::in_session(&space, &web);
    let escape = |id: u32| json!({ "method": "notifications/cancelled", "params": { "requestId": id } });
    remote.ask(1, params("send"));
    let _call = web.expect("tools/call");
    remote.client.send(escape(1));
    web.expect("notifications/cancelled").respond(202, "", &Value::Null);

    remote.ask(2, stateless(params("open")));
    let call = web.expect("tools/call");
    remote.client.send(escape(2));
    call.expect_close();
    remote.quiet(&web);
    assert_eq!(statuses(&space), ["in_doubt", "in_doubt"]);
}

#[test]
fn a_write_outlives_its_client() {
    let (space, web) = (Space::new(), Web::new());
    let mut remote = Remote::stateless(&space, &web, &[]);
    remote.ask(1, stateless(params("send")));
    let call = web.expect("tools/call");
    drop(remote.client);
    until_run_ends(&space);
    call.reply(said("sent"));
    assert_eq!(remote.process.wait(), 0);
    assert_eq!(statuses(&space), ["succeeded"]);
}

#[test]
fn an_answer_that_a_gateway_kept_gets_this_requests_id() {
    let (space, web) = (Space::new(), Web::new());
    let mut remote = Remote::stateless(&space, &web, &[]);
    remote.ask(1, params("send"));
    web.expect("tools/call").respond(200, "", &json!({ "jsonrpc": "2.0", "id": 77, "result": said("sent") }));
    assert_eq!(remote.client.result(1), said("sent"));
}

#[test]
fn a_redirect_is_followed_only_within_the_origin() {
    let (space, web, other) = (Space::new(), Web::new(), Web::new());
    let mut remote = Remote::bare(&space, &web.url(), &[]);
    remote.client.send(json!({ "id": 1, "method": "tools/list" }));
    web.next("POST /mcp").respond(307, "location: /mcp/\r\n", &Value::Null);
    web.next("POST /mcp/").reply(json!({}));
    remote.client.result(1);
    remote.client.send(json!({ "id": 2, "method": "tools/list" }));
    web.next("POST /mcp/").respond(307, &format!("location: {}\r\n", other.url()), &Value::Null);
    assert!(remote.error(2).contains("redirects to"));
}

#[test]
fn a_list_of_tools_that_was_lost_is_asked_for_again() {
    let (space, web) = (Space::new(), Web::new());
    let mut remote = Remote::bare(&space, &web.url(), &[]);
    remote.ask(1, params("send"));
    drop(web.expect("tools/list"));
    web.expect("tools/call").reply(said("sent"));
    remote.client.result(1);
    remote.ask(2, params("look"));
    web.expect("tools/list").reply(json!({ "tools": tools() }));
    assert_eq!(web.expect("tools/call").header("idempotency-key"), "");
}
