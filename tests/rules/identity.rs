use serde_json::json;

use crate::support::{Space, merged};
use crate::{call, none};

#[test]
fn identical_writes_each_run_and_replay_in_their_order() {
    let space = Space::new();
    let tick = call("tick", none());
    let mut first = space.start(none());
    (0..30).for_each(|number| _ = first.succeed(&tick, number));
    first.crash();
    let mut second = space.start(none());
    (0..30).for_each(|number| assert_eq!(second.receipt(&tick), number));
    second.succeed(&tick, 30);
    assert_eq!(space.calls(None).len(), 31);
}

#[test]
fn an_invalidated_call_turns_up_again_behind_those_already_replayed() {
    let space = Space::new();
    let tick = call("tick", none());
    let mut run = space.start(none());
    let begun: Vec<_> = (0..12).map(|number| run.succeed(&tick, number)).collect();
    run.resolve(&begun[1], "invalidate", none()).unwrap();
    let again = run.execute(&tick);
    assert_eq!((&again["idempotency_key"], &again["attempt"]), (&begun[1]["idempotency_key"], &json!(2)));
    run.finish(&again, "in_doubt", none());
    run.resolve(&again, "adopt", json!({ "result": "late" })).unwrap();
    assert_eq!(run.receipt(&tick), "late");
}

#[test]
fn identical_calls_in_parallel_both_run_unless_they_are_once() {
    let space = Space::new();
    let mut run = space.start(none());
    let (write, once) = (call("put", none()), crate::with_effect("pay", "once"));
    assert_ne!(run.execute(&write)["idempotency_key"], run.execute(&write)["idempotency_key"]);
    run.execute(&once);
    assert_eq!(run.held(&once), "running");
}

#[test]
fn a_result_comes_back_as_the_very_text_that_was_sent() {
    let space = Space::new();
    let deep = format!("{}{}", "[".repeat(20_000), "]".repeat(20_000));
    let large = format!("\"{}\"", "é".repeat(100_000));
    let results =
        [r#"{"z":1.50,"a":123456789012345678901234567890,"z":"\ud83d\u0000"}"#, "null", "0", "\"\"", &deep, &large];
    let mut run = space.start(none());
    for (number, result) in results.iter().enumerate() {
        let keyed = json!({ "tool": "echo", "args": null, "key": number.to_string() });
        let key = &run.execute(&keyed)["idempotency_key"];
        let run_id = run.run_id();
        run.ask_raw(
            "call.finish",
            &format!(r#"{{"run_id":"{run_id}","idempotency_key":{key},"status":"succeeded","result":{result}}}"#),
        );
        let answer = run.ask_raw("call.begin", &merged(keyed, json!({ "run_id": run_id })).to_string());
        assert!(answer.contains(&format!(r#""result":{result},"notice":"replay"#)), "{answer:.300}");
    }
}

#[test]
fn a_result_past_the_limit_is_recorded_and_never_replayed_as_whole() {
    let space = Space::new();
    let dump = call("dump", none());
    let mut first = space.start(none());
    first.succeed(&dump, "x".repeat(65 << 20));
    first.crash();
    assert_eq!(space.start(none()).in_run("call.begin", dump).unwrap_err(), "result_too_large");
    let stored = &space.calls(Some("succeeded"))[0];
    assert!(stored["cut"] == true && stored["result"].as_str().unwrap().contains("bytes in all"));
}

#[test]
fn no_edit_of_the_policy_makes_an_old_call_look_new() {
    let space = Space::new();
    let mail = |body: &str| json!({ "tool": "send", "effect": "once", "args": { "to": "ana", "pin": "4321", "m": { "body": body } } });
    let mut run = space.start(none());
    run.succeed(&mail("first"), "m-1");
    for (rule, body) in [
        ("key_fields = ['to']", "second"),
        ("secret_fields = ['pin']", "first"),
        ("ignore_fields = ['m.body']\nsecret_fields = ['to']", "third"),
        ("key_fields = ['to', 'absent']", "first"),
        ("", "first"),
    ] {
        space.write("ledger.toml", format!("[[rule]]\ntool = 'se*'\n{rule}"));
        run.crash();
        run = space.start(none());
        assert_eq!(run.receipt(&mail(body)), "m-1", "{rule}");
    }
}

#[test]
fn a_secret_field_is_stored_as_its_digest_and_still_tells_calls_apart() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'login'\neffect = 'once'\nsecret_fields = ['word']");
    let login = |word| call("login", json!({ "word": word }));
    let mut run = space.start(none());
    run.succeed(&login("swordfish"), 1);
    run.succeed(&login("marlin"), 2);
    assert!(
        !space.ledger(&["query", "--job", &space.job, "--reveal", "--format", "json"]).stdout.contains("swordfish")
    );
    space.write("ledger.toml", "[[rule]]\ntool = 'login'\neffect = 'once'");
    assert_eq!(run.receipt(&login("swordfish")), 1);
}

#[test]
fn a_key_names_one_call_and_its_arguments() {
    let space = Space::new();
    let invoice = |cents| json!({ "tool": "invoice", "key": "inv-7", "args": { "cents": cents } });
    let mut run = space.start(none());
    run.fail(&invoice(100));
    assert_eq!(run.succeed(&invoice(100), "sent")["attempt"], 2);
    assert_eq!(run.receipt(&invoice(100)), "sent");
    assert_eq!(run.in_run("call.begin", invoice(200)).unwrap_err(), "key_conflict");
}

#[test]
fn a_shell_tool_is_a_read_only_when_all_of_its_line_is_harmless() {
    let space = Space::new();
    let mut run = space.start(none());
    for (tool, command, effect) in
        [("Bash", "ls | wc -l", "read"), ("bash", "ls > n", "write"), ("other", "ls", "write")]
    {
        assert_eq!(run.execute(&call(tool, json!({ "command": command })))["effect"], effect, "{command}");
    }
}

#[test]
fn an_approval_covers_one_execution_of_exactly_those_arguments() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true\nkey_fields = ['order']");
    let refund = |cents| call("refund", json!({ "order": 1, "cents": cents }));
    let mut run = space.start(none());
    let asked = run.begin(&refund(5));
    run.resolve(&asked, "approve", none()).unwrap();
    assert_eq!(run.held(&refund(5000)), "approval");
    let begun = run.execute(&refund(5));
    run.finish(&begun, "in_doubt", none());
    run.resolve(&begun, "rerun", none()).unwrap();
    assert_eq!(run.held(&refund(5)), "approval");
    run.resolve(&begun, "deny", none()).unwrap();
    run.end("failed").unwrap();
    let denied = space.start(json!({ "retry_failed": true })).begin(&refund(5));
    assert_eq!((&denied["verdict"], &denied["status"]), (&json!("replay"), &json!("failed")));
}
