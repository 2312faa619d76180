use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

fn pay(cents: u32, at: &str) -> Value {
    call("pay", json!({ "cents": cents, "meta": { "at": at } }))
}

#[test]
fn same_frees_just_the_fields_that_differed_in_the_nearest_call() {
    let space = Space::new();
    let mut first = space.start(none());
    first.succeed(&pay(100, "9:00"), "small");
    first.succeed(&pay(900, "9:01"), "large");
    first.crash();
    let mut second = space.start(none());
    let held = second.begin(&pay(900, "9:30"));
    assert!(held["message"].as_str().unwrap().contains("They differ in: meta.at."), "{held}");
    second.resolve(&held, "same", none()).unwrap();
    assert_eq!(second.held(&pay(901, "9:31")), "diverged");
    assert_eq!(second.receipt(&pay(900, "9:32")), "large");
    second.crash();
    space.start(none());
    assert_eq!(space.calls(None).len(), 2, "the undecided row is removed");
    space.ledger(&["verify", &space.job]).exits(0);
}

#[test]
fn a_hold_lapses_while_a_parallel_caller_waits() {
    let space = Space::new();
    let mut first = space.start(none());
    first.succeed(&pay(1, "x"), 1);
    first.crash();
    let mut second = space.start(none());
    for (id, call) in [("new", pay(2, "x")), ("old", pay(1, "x"))] {
        let params = merged(call, json!({ "run_id": second.run_id(), "wait_ms": 50_000 }));
        second.write(
            format!("{}\n", json!({ "jsonrpc": "2.0", "id": id, "method": "call.begin", "params": params })).as_bytes(),
        );
    }
    let answers = [second.read_line(), second.read_line()].map(|line| serde_json::from_str::<Value>(&line).unwrap());
    let verdict = |id| answers.iter().find(|answer| answer["id"] == id).unwrap()["result"]["verdict"].clone();
    assert_eq!((verdict("old"), verdict("new")), (json!("replay"), json!("execute")));
}

#[test]
fn a_corrected_command_runs_in_place_of_the_one_that_failed() {
    let space = Space::new();
    let bash = |command| call("bash", json!({ "command": command }));
    let mut first = space.start(none());
    first.succeed(&bash("cd a && touch x"), 1);
    first.fail(&bash("git psuh"));
    first.end("failed").unwrap();
    let mut second = space.start(none());
    second.succeed(&bash("git push"), 1);
    assert_eq!(second.held(&bash("touch y")), "diverged");
    second.crash();
    let mut third = space.start(none());
    third.receipt(&bash("git push"));
    third.succeed(&bash("git tag v1"), 1);
}

#[test]
fn a_model_is_warned_of_each_write_in_a_batch_until_it_shows_that_it_has_read_the_warning() {
    let space = Space::new();
    let mut first = space.start(json!({ "style": "continue" }));
    let lost = [first.execute(&pay(1, "a")), first.execute(&pay(2, "a"))];
    first.crash();
    let mut second = space.start(none());
    let warning = second.begin(&pay(1, "b"));
    for call in lost {
        assert!(warning["message"].as_str().unwrap().contains(&call["idempotency_key"].as_str().unwrap()[..12]));
    }
    assert_eq!(second.held(&pay(2, "b")), "diverged");
    second.succeed(&pay(1, "b"), 1);
    second.succeed(&pay(3, "b"), 1);
    assert_eq!(second.held(&pay(1, "a")), "in_doubt");
}

#[test]
fn a_once_call_in_doubt_holds_its_whole_tool() {
    let space = Space::new();
    let mut run = space.start(none());
    let begun = run.execute(&crate::with_effect("pay", "once"));
    run.finish(&begun, "in_doubt", none());
    let held = run.begin(&pay(7, "x"));
    assert_eq!((&held["reason"], &held["idempotency_key"]), (&json!("in_doubt"), &begun["idempotency_key"]));
    assert_eq!(run.held(&json!({ "tool": "pay", "args": 7, "key": "other" })), "in_doubt");
    run.resolve(&begun, "fail", none()).unwrap();
    run.succeed(&pay(7, "x"), 1);
}

/// A run that has crashed after `pay(1, "x")` with that effect, and the next, in which `pay(1, "y")` has diverged.
fn diverged(space: &Space, effect: &str) -> (Harness, [Value; 2], Value) {
    let calls = ["x", "y"].map(|at| merged(pay(1, at), json!({ "effect": effect })));
    let mut first = space.start(none());
    first.succeed(&calls[0], "paid");
    first.crash();
    let mut second = space.start(none());
    let held = second.begin(&calls[1]);
    (second, calls, held)
}

#[test]
fn asking_again_does_not_get_round_a_denial() {
    let space = Space::new();
    let (mut run, [old, new], held) = diverged(&space, "write");
    run.resolve(&held, "deny", none()).unwrap();
    run.receipt(&old);
    for _ in 0..3 {
        let answer = run.begin(&new);
        assert_eq!([&answer["verdict"], &answer["status"]], ["replay", "failed"]);
    }
}

#[test]
fn a_once_call_that_is_the_same_in_new_words_never_executes_in_those_words() {
    let space = Space::new();
    let (mut run, [old, new], held) = diverged(&space, "once");
    run.resolve(&held, "same", none()).unwrap();
    [&new, &new, &old].into_iter().for_each(|call| assert_eq!(run.receipt(call), "paid"));
    run.execute(&merged(pay(1, "z"), json!({ "effect": "once" })));
}

#[test]
fn a_write_that_a_new_policy_cannot_compare_is_held_not_repeated() {
    let call = json!({ "tool": "pay", "args": { "card": { "no": 1, "at": 2 } }, "effect": "once" });
    for rule in ["", "secret_fields = ['card']\nkey_fields = ['card.no']"] {
        let space = Space::new();
        space.write("ledger.toml", format!("[[rule]]\ntool = 'pay'\n{rule}"));
        let mut run = space.start(none());
        let begun = run.succeed(&call, "paid");
        if rule.is_empty() {
            run.ask("call.redact", json!({ "idempotency_key": begun["idempotency_key"] })).unwrap();
        }
        space.write("ledger.toml", "[[rule]]\ntool = 'pay'\nignore_fields = ['card.at']");
        let held = run.begin(&call);
        assert_eq!(held["reason"], "diverged");
        assert_eq!(run.resolve(&held, "gone", none()).unwrap_err(), "wrong_status");
        space.ledger(&["verify", &space.job]).exits(0);
    }
}

#[test]
fn gone_frees_new_writes_of_one_older_call_which_keeps_its_receipt() {
    let space = Space::new();
    let mut first = space.start(none());
    let removed = [1, 2].map(|cents| first.succeed(&pay(cents, "x"), cents));
    first.crash();
    let mut second = space.start(none());
    for older in removed {
        let held = second.begin(&pay(3, "x"));
        assert!(held["message"].as_str().unwrap().contains(" gone --reason"), "{held}");
        assert_eq!(second.resolve(&held, "gone", json!({ "by": "model" })).unwrap_err(), "forbidden");
        assert_eq!(second.resolve(&older, "gone", none()).unwrap_err(), "wrong_status");
        assert_eq!(second.resolve(&held, "gone", none()).unwrap()["evidence"]["older_call"], older["idempotency_key"]);
    }
    second.succeed(&pay(3, "x"), 3);
    second.crash();
    let mut third = space.start(none());
    third.receipt(&pay(3, "x"));
    third.succeed(&pay(4, "x"), 4);
    assert_eq!(third.receipt(&pay(1, "x")), 1);
    third.crash();
    let mut fourth = space.start(none());
    [3, 4].into_iter().for_each(|cents| _ = fourth.receipt(&pay(cents, "x")));
    assert_eq!(fourth.held(&pay(1, "y")), "diverged", "it has been asked for since");
    space.ledger(&["verify", &space.job]).exits(0);
}

#[test]
fn gone_sets_an_owed_call_aside_but_settles_no_doubt_and_approves_nothing() {
    let space = Space::new();
    let mut first = space.start(none());
    let [owed, lost] = [1, 2].map(|cents| first.execute(&pay(cents, "x")));
    first.crash();
    space.write("ledger.toml", "[[rule]]\ntool = 'pay'\napproval = true");
    let mut second = space.start(none());
    second.resolve(&owed, "rerun", none()).unwrap();
    for _ in 0..2 {
        let held = second.begin(&pay(3, "x"));
        second.resolve(&held, "gone", none()).unwrap();
    }
    let held = second.begin(&pay(3, "x"));
    assert_eq!(held["reason"], "approval");
    assert_eq!(second.resolve(&held, "gone", none()).unwrap_err(), "wrong_status");
    second.resolve(&held, "deny", none()).unwrap();
    assert_eq!(second.end("succeeded").unwrap_err(), "unreconciled");
    second.resolve(&lost, "adopt", none()).unwrap();
    second.end("succeeded").unwrap();
}

#[test]
fn same_and_deny_still_hold_after_a_change_of_policy_or_key_and_in_a_bundle() {
    let (mut space, mut other) = (Space::sqlite(), Space::sqlite());
    let (mut run, _, held) = diverged(&space, "write");
    run.resolve(&held, "same", none()).unwrap();
    let held = run.begin(&pay(2, "x"));
    run.resolve(&held, "deny", none()).unwrap();
    run.crash();
    let bundle = space.path("bundle");
    space.ledger(&["export", &space.job, "-o", bundle.to_str().unwrap()]).exits(0);
    other.job.clone_from(&space.job);
    other.ledger(&["import", bundle.to_str().unwrap()]).exits(0);
    space.ledger(&["key", "create", "key"]).exits(0);
    space.env.push(("LEDGER_KEY_FILE".into(), "key".into()));
    space.ledger(&["key", "encrypt"]).exits(0);
    for space in [space, other] {
        let mut run = space.start(none());
        assert_eq!(run.receipt(&pay(1, "z")), "paid");
        for rule in ["", "[[rule]]\ntool = 'pay'\nignore_fields = ['meta']"] {
            space.write("ledger.toml", rule);
            (0..2).for_each(|_| assert_eq!(run.begin(&pay(2, "x"))["status"], "failed"));
        }
    }
}
