//! What a model with no shell reads, and the three tools that it can be given.

use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

fn use_tool(run: &mut Harness, name: &str, args: Value) -> Result<String, String> {
    run.in_run("tools.call", json!({ "name": name, "args": args }))
        .map(|answer| answer["text"].as_str().unwrap().to_owned())
}

/// A run after a crash, with a refund in doubt, a transfer that awaits approval, and that many mails sent.
fn troubled_run(space: &Space, mails: usize) -> (Harness, Value, Value) {
    space.write("ledger.toml", "[[rule]]\ntool = 'trans*'\napproval = true");
    let mut run = space.start(json!({ "style": "continue", "goal": "Tell every customer" }));
    run.succeed(&json!({ "tool": "list_customers", "args": {}, "effect": "read" }), json!({ "total": 151 }));
    for n in 0..mails {
        let mail = json!({ "subject": "Outage", "body": format!("Dear {n}, {}", "sorry. ".repeat(200)), "to": format!("customer{n}@example.com") });
        run.succeed(&call("mail", mail), json!({ "about": "x".repeat(30_000), "message_id": format!("m-{n}") }));
    }
    let refund = run.execute(&call("refund", json!({ "order": 7 })));
    let transfer = run.begin(&call("transfer", none()));
    run.crash();
    (space.start(none()), refund, transfer)
}

#[test]
fn a_packet_names_150_recipients_whatever_was_edited_since() {
    let space = Space::new();
    let (mut run, ..) = troubled_run(&space, 150);
    (0..100).for_each(|n| _ = run.succeed(&call("edit", json!({ "file_path": format!("src/{n}.rs") })), 1));
    let packet = space.ledger(&["packet", &space.job]).stdout;
    assert!(packet.chars().count() <= 8000);
    assert!((0..150).all(|n| packet.contains(&format!("customer{n}@example.com"))), "{packet}");
    for expected in ["\"total\":151", "because the rule for `tool = \"trans*\"` asks", "It partly happened"] {
        assert!(packet.contains(expected), "no {expected} in {packet}");
    }
}

#[test]
fn a_cut_result_keeps_its_id_and_the_lookup_gives_all_of_it() {
    let space = Space::new();
    let (mut run, ..) = troubled_run(&space, 1);
    let packet = use_tool(&mut run, "ledger_packet", none()).unwrap();
    assert!(packet.contains("\"message_id\":\"m-0\"") && packet.contains("ledger_lookup"), "{packet}");
    let listing = use_tool(&mut run, "ledger_lookup", json!({ "tool": "mail", "idempotency_key": "" })).unwrap();
    let key = &listing.lines().nth(1).unwrap()[2..14];
    let pages = ["", "12000", "24000"].map(|cursor| {
        use_tool(&mut run, "ledger_lookup", json!({ "idempotency_key": key, "cursor": cursor })).unwrap()
    });
    assert!(pages[1].contains("\"cursor\": \"24000\"") && pages[2].contains("m-0") && !pages[2].contains("cursor"));
}

#[test]
fn a_model_with_no_shell_is_never_given_a_command() {
    for reader in ["model", "model_with_tools"] {
        let space = Space::new();
        let (mut run, ..) = troubled_run(&space, 7);
        let reader = json!({ "reader": reader });
        let mut texts = Vec::new();
        for max_chars in [400, 1500, 8000] {
            let packet = merged(json!({ "job": space.job, "max_chars": max_chars }), reader.clone());
            texts.push(run.ask("job.packet", packet).unwrap()["markdown"].take());
        }
        for tool in ["mail", "refund"] {
            texts.push(run.begin(&merged(call(tool, json!("new")), reader.clone()))["message"].take());
        }
        let once = merged(crate::with_effect("pay", "once"), reader.clone());
        run.succeed(&once, 1);
        texts.push(run.begin(&once)["notice"].take());
        for text in texts.iter().map(|text| text.as_str().unwrap()) {
            let commands = ["ledger resolve", "ledger query", "ledger status", "ledger packet", " --"];
            assert!(!commands.iter().any(|command| text.contains(command)), "{text}");
            assert!(reader["reader"] != "model" || !text.contains("ledger_"), "{text}");
        }
        // A hold that pauses the program is read by a person.
        let hold = run.begin(&merged(call("transfer", none()), reader.clone()))["message"].to_string();
        assert_eq!(hold.contains("approve --reason"), reader["reader"] == "model", "{hold}");
    }
}

#[test]
fn the_tools_settle_a_call_but_never_approve_or_reach_another_job() {
    let space = Space::new();
    let (mut run, refund, transfer) = troubled_run(&space, 0);
    let decide = |call: &Value, action| json!({ "idempotency_key": call["idempotency_key"], "action": action, "reason": "looked" });
    assert_eq!(use_tool(&mut run, "ledger_resolve", decide(&transfer, "approve")).unwrap_err(), "forbidden");
    let mut stranger = space.start(json!({ "job": format!("{}-other", space.job) }));
    let key = json!({ "idempotency_key": refund["idempotency_key"] });
    assert_eq!(use_tool(&mut stranger, "ledger_lookup", key).unwrap_err(), "not_found");
    assert_eq!(use_tool(&mut stranger, "ledger_resolve", decide(&refund, "skip")).unwrap_err(), "not_found");
    use_tool(&mut run, "ledger_resolve", merged(decide(&refund, "adopt"), json!({ "result": "{\"id\": 9}" }))).unwrap();
    assert_eq!(space.calls(Some("succeeded"))[1]["decision"]["decider"], "model");
    run.succeed(&call("refund", json!({ "order": 8 })), 1);
    assert_eq!(run.receipt(&call("refund", json!({ "order": 7 }))), json!({ "id": 9 }));
}
