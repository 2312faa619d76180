//! What erasing takes and leaves, on every store.

use serde_json::{Value, json};

use crate::call;
use crate::support::{Space, actions};

fn bundle(space: &Space) -> String {
    space.ledger(&["export", &space.job, "-o", "-"]).exits(0).stdout
}

fn erase(space: &Space, text: &str) -> Value {
    space.json(&["redact", "--text", text, "--job", &space.job])["jobs"][0].take()
}

#[test]
fn redacting_a_call_takes_what_quotes_it_and_leaves_the_rest() {
    let space = Space::new();
    let mut run = space.start(json!({}));
    run.in_run("run.checkpoint", json!({ "state": "the first stage" })).unwrap();
    let other = run.execute(&call("post", json!("harmless")));
    let leaked = run.succeed(&call("login", json!({ "line": "use hunter2hunter2 here" })), 1);
    run.finish(&other, "in_doubt", json!({}));
    run.resolve(&other, "fail", json!({ "reason": "it sent hunter2hunter2" })).unwrap();
    run.in_run("run.checkpoint", json!({ "state": { "word": "hunter2hunter2" } })).unwrap();
    let failure = json!({ "class": "execution", "message": "KeyError: hunter2…" });
    run.in_run("run.end", json!({ "status": "failed", "failure": failure })).unwrap();
    let erased = space.json(&["redact", leaked["idempotency_key"].as_str().unwrap()]);
    assert_eq!((&erased["checkpoints"], &erased["left"]), (&json!(1), &json!([])));
    let left = bundle(&space);
    assert!(!left.contains("hunter2") && left.contains("harmless"), "{left}");
    space.ledger(&["verify", &space.job]).exits(0);
    assert_eq!(space.start(json!({ "from": "checkpoint" })).started["checkpoint"]["state"], "the first stage");
}

#[test]
fn a_text_takes_only_the_values_that_hold_it_and_names_a_copy_that_stays() {
    let space = Space::new();
    let mut run = space.start(json!({}));
    run.succeed(&call("mail", json!({ "to": "Zoë@example.com" })), "id-1");
    run.succeed(&call("list", json!({ "page": "first" })), json!(r#"[{"to": "zo\u00eb@example.com"}]"#));
    run.succeed(&call("ask zoë@example.com", json!({ "to": "bob" })), "id-2");
    let erased = erase(&space, " ZOË@example.com");
    assert!(erased["is_live"] == true && erased["left"].to_string().contains("the tool"), "{erased}");
    let values = space.calls(None).into_iter().map(|call| json!([call["args"], call["result"]]));
    let expected = json!([["[erased]", "[erased]"], [{ "page": "first" }, "[erased]"], [{ "to": "bob" }, "id-2"]]);
    assert_eq!(Value::from_iter(values), expected);
    space.ledger(&["verify", &space.job]).exits(0);
    space.ledger(&["redact", "--text", " a "]).says("at least 3 characters");
}

#[test]
fn a_commands_binary_and_long_output_is_searched_too() {
    let space = Space::new();
    space.write("short", b"\xff\xfe Ana Lopez");
    space.write("long", format!("{}Ana Lopez", "x".repeat((2 << 20) - 4)));
    space
        .ledger(&[
            "run",
            &space.job,
            "--",
            "sh",
            "-c",
            "for f in short long; do ledger exec -- cat $f; done >/dev/null",
        ])
        .exits(0);
    assert_eq!(erase(&space, "ana lopez")["payloads"], 2);
    assert!(bundle(&space).len() < 20_000);
}

#[test]
fn no_erasure_frees_a_write_even_to_a_probe_or_in_other_words() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'pay'\nprobe = 'grep -q ana@example.com'\nsettle_s = 0");
    let (mail, pay) = (call("mail", json!({ "to": "ana@example.com" })), call("pay", json!("ana@example.com")));
    let mut run = space.start(json!({}));
    run.succeed(&mail, 1);
    run.execute(&pay);
    run.crash();
    space.ledger(&["forget", "--job", &space.job]).exits(0);
    let mut run = space.start(json!({}));
    assert_eq!(actions(&run.started), ["pay:hold"]);
    assert_eq!(run.held(&call("mail", json!({ "to": "ana@example.com", "at": 2 }))), "diverged");
    assert_eq!([run.held(&mail), run.held(&pay)], ["in_doubt"; 2]);
}

#[test]
fn a_turn_whose_name_is_erased_is_still_the_same_turn() {
    let space = Space::new();
    let [done, open] = ["ana@example.com/1", "ana@example.com/2"].map(|turn| json!({ "turn": turn }));
    space.start(done.clone()).end("succeeded").unwrap();
    let mut run = space.start(open.clone());
    run.succeed(&call("mail", json!(1)), "sent");
    run.crash();
    erase(&space, "ana@example.com");
    assert!(!bundle(&space).contains("ana@"));
    assert_eq!(space.refusal(done), "already_succeeded");
    assert_eq!(space.start(open).receipt(&call("mail", json!(1))), "sent");
    space.ledger(&["verify", &space.job]).exits(0);
}

#[test]
fn an_unsettled_call_keeps_only_itself_from_a_conversations_pruning() {
    let space = Space::new();
    let mut run = space.start(json!({ "style": "continue" }));
    run.succeed(&call("read", json!(1)), "an old page");
    let long = "the payment ".repeat(2000);
    run.execute(&call("pay", json!(long)));
    run.crash();
    assert_eq!(space.json(&["prune", "--job", &space.job, "--older-than", "0s"])["payloads"], 1);
    let calls = space.calls(None);
    assert_eq!((&calls[0]["result"], &calls[1]["args"]), (&json!("[erased]"), &json!(long)));
}
