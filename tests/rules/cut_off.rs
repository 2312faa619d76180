use serde_json::{Value, json};

use crate::support::{Space, actions, until};
use crate::{call, none, with_effect};

#[test]
fn every_cut_off_call_gets_the_decision_that_its_rule_gives() {
    let space = Space::new();
    let rule = |tool: &str, rest: &str| format!("[[rule]]\ntool = '{tool}'\nsettle_s = 0\n{rest}\n");
    let policy = [
        rule("landed", r#"probe = '''grep -q '"cents":5' && printf 'yes\n{"id": 7}' '''"#),
        rule("lost", "probe = 'echo no'"),
        rule("unsure", "probe = 'echo yes; exit 1'\non_interrupt = 'rerun'"),
        rule("dropped", "on_interrupt = 'skip'"),
        rule("doomed", "on_interrupt = 'fail'"),
    ];
    space.write("ledger.toml", policy.concat());
    let mut first = space.start(none());
    let landed = call("landed", json!({ "cents": 5 }));
    first.execute(&landed);
    for (tool, effect) in [
        ("lost", "once"),
        ("unsure", "read"),
        ("dropped", "write"),
        ("doomed", "write"),
        ("look", "read"),
        ("pay", "once"),
    ] {
        first.execute(&with_effect(tool, effect));
    }
    first.crash();
    assert_eq!(space.json(&["status", &space.job])["status"], "crashed");
    assert_eq!((space.calls(Some("in_doubt")).len(), space.calls(Some("running")).len()), (7, 0));
    let mut second = space.start(none());
    let expected =
        ["landed:adopt", "lost:rerun", "unsure:hold", "dropped:skip", "doomed:fail", "look:rerun", "pay:hold"];
    assert_eq!(actions(&second.started), expected);
    assert_eq!(second.receipt(&landed), json!({ "id": 7 }));
    assert_eq!(second.held(&with_effect("pay", "once")), "in_doubt");
    assert_eq!(actions(&space.json(&["status", &space.job])), expected);
    assert_eq!(second.end("succeeded").unwrap_err(), "unreconciled");
}

#[test]
fn a_probes_no_counts_only_once_the_request_has_had_time_to_land() {
    let space = Space::new();
    let policy = |seconds| format!("[[rule]]\ntool = 'send'\nprobe = 'echo no'\nsettle_s = {seconds}");
    space.write("ledger.toml", policy(3600.0));
    let send = call("send", none());
    let mut first = space.start(none());
    first.execute(&send);
    first.crash();
    let mut second = space.start(none());
    assert_eq!((actions(&second.started), second.held(&send)), (vec!["send:hold".to_owned()], "in_doubt".to_owned()));
    space.write("ledger.toml", policy(0.2));
    until("the probe's no to count", || second.begin(&send)["verdict"] == "execute");
}

#[test]
fn only_the_actions_that_fit_a_status_are_taken() {
    const ALL: [&str; 10] = ["adopt", "rerun", "fail", "skip", "approve", "deny", "same", "invalidate", "wait", "hold"];
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'awaiting*'\napproval = true");
    let mut run = space.start(none());
    for (state, allowed) in [
        ("running", &[][..]),
        ("in_doubt", &ALL[..4]),
        ("pending", &["skip"]),
        ("awaiting", &["approve", "deny"]),
        ("succeeded", &["invalidate"]),
        ("failed", &["invalidate"]),
    ] {
        for action in ALL {
            let begun = run.begin(&call(&format!("{state}-{action}"), none()));
            match state {
                "running" | "awaiting" => {}
                "pending" => {
                    _ = run
                        .in_run(
                            "call.release",
                            json!({ "idempotency_key": begun["idempotency_key"], "reason": "paused" }),
                        )
                        .unwrap()
                }
                ending => _ = run.finish(&begun, ending, none()),
            }
            let refusal = run.resolve(&begun, action, none()).err();
            assert_eq!(
                refusal.as_deref(),
                (!allowed.contains(&action)).then_some("wrong_status"),
                "{action} on {state}"
            );
        }
    }
}

#[test]
fn a_decision_made_on_an_outdated_view_is_refused() {
    let space = Space::new();
    let mut run = space.start(none());
    let time_out = |run: &mut crate::support::Harness| {
        let begun = run.execute(&call("send", none()));
        run.finish(&begun, "in_doubt", none());
        begun
    };
    let begun = time_out(&mut run);
    let history = run.ask("call.get", json!({ "idempotency_key": begun["idempotency_key"] })).unwrap();
    let looked_at = json!({ "last_event": history["events"][1]["seq"] });
    run.resolve(&begun, "rerun", looked_at.clone()).unwrap();
    time_out(&mut run);
    assert_eq!(run.resolve(&begun, "rerun", looked_at).unwrap_err(), "wrong_status");
}

#[test]
fn a_late_finish_settles_only_what_it_may() {
    for (decided, late, expected) in [
        (None, "succeeded", "succeeded"),
        (None, "failed", "failed"),
        (None, "in_doubt", "in_doubt"),
        (Some("rerun"), "failed", "failed"),
        (Some("rerun"), "in_doubt", "pending"),
        (Some("skip"), "succeeded", "succeeded"),
        (Some("fail"), "succeeded", "succeeded"),
        (Some("adopt"), "failed", "succeeded"),
    ] {
        let space = Space::new();
        let mut old = space.start(none());
        let begun = old.execute(&call("send", none()));
        let mut new = space.start(json!({ "takeover": true }));
        decided.iter().for_each(|action| _ = new.resolve(&begun, action, none()).unwrap());
        for _ in 0..2 {
            assert_eq!(old.finish(&begun, late, none())["status"], expected, "{late} after {decided:?}");
        }
        let events = new.ask("job.events", json!({ "job": space.job })).unwrap();
        assert_eq!(
            events["events"].as_array().unwrap().iter().filter(|event| event["type"] == "call.finish").count(),
            1
        );
    }
}

#[test]
fn a_late_success_waits_for_the_attempt_that_is_running() {
    let space = Space::new();
    let send = with_effect("send", "once");
    let mut run = space.start(none());
    let begun = run.execute(&send);
    run.finish(&begun, "in_doubt", none());
    run.resolve(&begun, "rerun", none()).unwrap();
    run.execute(&send);
    assert_eq!(run.finish(&begun, "succeeded", json!({ "attempt": 1, "result": "m-1" }))["status"], "running");
    assert_eq!(run.finish(&begun, "failed", none())["status"], "succeeded");
    assert_eq!(run.receipt(&send), "m-1");
}

#[test]
fn a_read_that_timed_out_does_not_keep_its_run_from_succeeding() {
    let space = Space::new();
    let mut run = space.start(none());
    let begun = run.execute(&with_effect("look", "read"));
    run.finish(&begun, "in_doubt", none());
    run.end("succeeded").unwrap();
    assert_eq!(actions(&space.json(&["status", &space.job])), ["look:fail"]);
}

fn failed_run(space: &Space, calls: &[(&Value, bool)]) {
    let mut run = space.start(none());
    calls.iter().for_each(|&(call, succeeds)| _ = if succeeds { run.succeed(call, 1) } else { run.fail(call) });
    run.end("failed").unwrap();
}

#[test]
fn only_failures_that_nothing_handled_are_retried() {
    let space = Space::new();
    let [card, bank, mail] = ["card", "bank", "mail"].map(|tool| call(tool, none()));
    failed_run(&space, &[(&card, false), (&bank, true), (&mail, false), (&with_effect("look", "read"), true)]);
    space.start(none()).crash();
    let mut run = space.start(none());
    assert!(run.begin(&card)["notice"].as_str().unwrap().contains("retry_failed"));
    assert_eq!(run.execute(&mail)["attempt"], 2);
    run.crash();
    assert_eq!(space.start(json!({ "retry_failed": true })).execute(&card)["attempt"], 2);
}

#[test]
fn a_retry_that_a_later_fallback_has_overtaken_is_no_longer_due() {
    let space = Space::new();
    let (card, bank) = (call("card", none()), call("bank", none()));
    failed_run(&space, &[(&card, false)]);
    let mut second = space.start(none());
    second.succeed(&bank, 1);
    second.crash();
    assert_eq!(space.start(none()).begin(&card)["verdict"], "replay");
}

#[test]
fn a_retry_asks_the_probe_first() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'send'\nprobe = 'echo yes; echo m-1'");
    let send = call("send", none());
    failed_run(&space, &[(&send, false)]);
    assert_eq!(space.start(none()).receipt(&send), "m-1");
}

#[test]
fn a_receipt_without_its_required_fields_is_decided_like_a_cut_off_call() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = '*'\nrequire = ['usage.cost']");
    let (cheap, dear) = (with_effect("cheap", "idempotent"), with_effect("dear", "write"));
    let mut first = space.start(none());
    first.succeed(&cheap, json!({ "usage": {} }));
    let begun = first.succeed(&dear, none());
    first.crash();
    let mut second = space.start(none());
    assert_eq!((second.execute(&cheap)["attempt"].clone(), second.held(&dear)), (json!(2), "in_doubt".to_owned()));
    second.resolve(&begun, "adopt", json!({ "result": { "usage": { "cost": 1 } } })).unwrap();
    assert_eq!(second.receipt(&dear)["usage"]["cost"], 1);
}

#[test]
fn a_timeout_that_a_fallback_covered_is_not_retried_once_it_is_known_to_have_failed() {
    let space = Space::new();
    let (mut first, card) = (space.start(none()), call("card", none()));
    let begun = first.execute(&card);
    first.finish(&begun, "in_doubt", none());
    first.succeed(&call("invoice", none()), 1);
    first.end("failed").unwrap();
    first.resolve(&begun, "fail", none()).unwrap();
    assert_eq!(space.start(none()).begin(&card)["verdict"], "replay");
}

#[test]
fn an_overlong_external_id_does_not_cost_an_outcome_its_record() {
    let space = Space::new();
    let mut run = space.start(none());
    let begun = run.execute(&call("send", none()));
    assert_eq!(run.finish(&begun, "succeeded", json!({ "external_id": "é".repeat(9000) }))["status"], "succeeded");
    assert_eq!(space.calls(None)[0]["external_id"], "é".repeat(512));
}

#[test]
fn a_refusal_masks_the_secrets_that_it_quotes() {
    let (space, secret) = (Space::new(), format!("ghp_{}", "a1".repeat(15)));
    let mut run = space.start(none());
    run.execute(&json!({ "tool": "send", "args": 1, "key": secret }));
    let conflict = json!({ "run_id": run.run_id(), "tool": "send", "args": 2, "key": secret });
    let conflict = run.ask_raw("call.begin", &conflict.to_string());
    run.in_run("run.end", json!({ "status": "failed", "failure": { "class": "graph", "message": secret } })).unwrap();
    let refusal = run.ask_raw("run.start", &json!({ "job": space.job }).to_string());
    assert!([conflict, refusal].iter().all(|answer| answer.contains("[masked]") && !answer.contains(&secret)));
}

#[test]
fn a_begin_does_not_overtake_the_late_finish_that_was_sent_before_it() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'pay'\non_interrupt = 'rerun'");
    space.write("made", "x");
    let (mut harness, pay) = (space.start(none()), call("pay", none()));
    let key = harness.execute(&pay)["idempotency_key"].take();
    let next = harness.ask("run.start", json!({ "job": space.job, "takeover": true })).unwrap();
    let finish =
        json!({ "run_id": harness.run_id(), "idempotency_key": key, "status": "succeeded", "outputs": ["made"] });
    let begin = crate::support::merged(pay, json!({ "run_id": next["run_id"] }));
    let line =
        |method, params| format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
    harness.write([line("call.finish", finish), line("call.begin", begin)].concat().as_bytes());
    let [_, begun] = [harness.read_line(), harness.read_line()];
    assert!(begun.contains(r#""verdict":"replay""#), "{begun}");
}
