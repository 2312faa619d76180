use serde_json::{Value, json};

use crate::support::{Space, merged};
use crate::{call, none};

#[test]
fn a_bad_line_gets_an_error_that_names_the_cause_and_the_next_line_still_works() {
    let space = Space::new();
    let mut run = space.start(none());
    let begin = |members: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":7,"method":"call.begin","params":{{"run_id":"{}",{members}}}}}"#,
            run.run_id()
        )
        .into_bytes()
    };
    let deep = format!(r#""tool":"t","args":{}{}"#, "[".repeat(50_000), "]".repeat(50_000));
    let cases = [
        (b"{\"a\":".to_vec(), "invalid_json", "not valid JSON"),
        (b"\"\xff\"".to_vec(), "invalid_json", "not valid JSON"),
        (br#"{"id":7,"method":"job.get"}"#.to_vec(), "invalid_request", "jsonrpc"),
        (br#"{"jsonrpc":"2.0","id":7,"method":"job.delete"}"#.to_vec(), "unknown_method", "job.delete"),
        (begin(r#""tool":"t""#), "invalid_params", "missing field `args`"),
        (begin(r#""tool":"t","args":1,"efect":"read""#), "invalid_params", "efect"),
        (begin(r#""tool":"t","args":1,"effect":"safe""#), "invalid_params", "in `effect`"),
        (begin(r#""tool":"a\u0000b","args":1"#), "invalid_params", "control characters"),
        (begin(r#""tool":"t","args":1,"key":"""#), "invalid_params", "`key` is empty"),
        (begin(&deep), "too_large", "nested"),
    ];
    for (line, code, cause) in cases {
        run.write(&[&line[..], b"\r\n"].concat());
        let answer: Value = serde_json::from_str(&run.read_line()).unwrap();
        assert_eq!(answer["error"]["data"]["code"], code, "{answer}");
        assert!(answer["error"]["message"].as_str().unwrap().contains(cause), "{answer}");
    }
    run.succeed(&call("t", none()), 1);
    assert_eq!(space.calls(None).len(), 1);
}

#[test]
fn pipelined_requests_are_answered_in_order_and_a_refusal_undoes_only_itself() {
    let space = Space::new();
    let mut run = space.start(none());
    let request = |id: usize, method, params| {
        format!(
            "{}\n",
            json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": merged(params, json!({ "run_id": run.run_id() })) })
        )
    };
    let lines = (0..40).flat_map(|n| {
        let label = format!("c{n}");
        [
            request(3 * n, "call.begin", json!({ "tool": "put", "args": n, "call_id": label })),
            request(3 * n + 1, "call.finish", json!({ "call_id": "unknown", "status": "failed" })),
            request(3 * n + 2, "call.finish", json!({ "call_id": label, "status": "succeeded" })),
        ]
    });
    let all: String = lines.collect();
    run.write(all.as_bytes());
    for id in 0..120 {
        let answer: Value = serde_json::from_str(&run.read_line()).unwrap();
        assert_eq!((&answer["id"], answer["error"].is_object()), (&json!(id), id % 3 == 1), "{answer}");
    }
    assert_eq!(space.calls(Some("succeeded")).len(), 40);
}

#[test]
fn a_request_sent_twice_gets_one_answer_but_never_a_stale_execute() {
    let space = Space::new();
    let start = json!({ "job": space.job, "request_id": "r1" });
    let mut run = space.start(start.clone());
    assert_eq!(run.ask("run.start", start).unwrap(), run.started);
    let send = json!({ "tool": "send", "args": 1, "request_id": "r2" });
    let begun = run.execute(&send);
    assert_eq!(run.begin(&send), begun);
    assert_eq!(run.in_run("call.begin", merged(send.clone(), json!({ "args": 2 }))).unwrap_err(), "request_conflict");
    run.finish(&begun, "in_doubt", none());
    assert_eq!(run.held(&send), "in_doubt");
    let decide = json!({ "request_id": "r3", "result": "m-1" });
    assert_eq!(run.resolve(&begun, "adopt", decide.clone()).unwrap(), run.resolve(&begun, "adopt", decide).unwrap());
    assert_eq!(run.receipt(&send), "m-1");
}

#[test]
fn a_typo_in_the_policy_stops_new_calls_but_not_the_recording_of_an_outcome() {
    let space = Space::new();
    let mut run = space.start(none());
    let begun = run.execute(&call("send", none()));
    for (policy, cause) in [
        ("[[rule]]\ntool = 'a'\nefect = 'once'", "line 3"),
        ("[[rules]]\ntool = 'a'", "rules"),
        ("[[rule]]\neffect = 'read'", "neither `tool` nor `command`"),
        ("[[rule]]\ntool = 'a['", "glob"),
    ] {
        space.write("ledger.toml", policy);
        assert_eq!(run.in_run("call.begin", call("other", none())).unwrap_err(), "invalid_policy");
        space.ledger(&["run", "other", "--", "true"]).exits(2).says("ledger.toml").says(cause);
    }
    assert_eq!(run.finish(&begun, "succeeded", none())["status"], "succeeded");
    space.write("ledger.toml", "\u{feff}[[rule]]\r\ntool = ['x', 'envoyé']\r\neffect = 'once'\r\n");
    for spelling in ["envoyé", "envoye\u{301}"] {
        assert_eq!(run.execute(&call(spelling, none()))["effect"], "once");
    }
}

#[test]
fn what_a_process_remembers_of_a_job_yields_to_another_process_and_to_a_rollback() {
    let space = Space::new();
    let mut first = space.start(json!({}));
    let call = json!({ "tool": "send", "args": 1 });
    let begun = first.execute(&call);
    let finish =
        json!({ "run_id": first.run_id(), "idempotency_key": begun["idempotency_key"], "status": "succeeded" });
    space.rpc().ask("call.finish", finish).unwrap();
    assert_eq!(first.finish(&begun, "failed", json!({}))["status"], "succeeded");

    // A finish asks for its files only after it has written, so its first try is rolled back: alone, then in a batch.
    space.write("made", "x");
    let finishes = [2, 3, 4].map(|number| {
        let key = first.execute(&json!({ "tool": "make", "args": number }))["idempotency_key"].take();
        let params =
            json!({ "run_id": first.run_id(), "idempotency_key": key, "status": "succeeded", "outputs": ["made"] });
        format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": "call.finish", "params": params }))
    });
    for batch in [&finishes[..1], &finishes[1..]] {
        first.write(batch.concat().as_bytes());
        batch.iter().for_each(|_| assert!(first.read_line().contains(r#""status":"succeeded""#)));
    }
    assert_eq!(space.calls(Some("succeeded")).len(), 4);
    space.ledger(&["verify", &space.job]).exits(0);
}
