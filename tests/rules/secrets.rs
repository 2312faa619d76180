//! Values that a caller holds as secrets: its `secret_fields`, and those of its environment.

use serde_json::{Value, json};

use crate::support::{Space, merged};
use crate::{call, none};

const CARD: &str = "4242 4242 4242 4242";

fn charge(card: &str) -> Value {
    let rules = json!([{ "tool": "charge", "secret_fields": ["card", "pin"] }]);
    merged(call("charge", json!({ "card": card, "pin": 471_193, "cents": 900 })), json!({ "rules": rules }))
}

fn files_with(space: &Space, text: &str) -> String {
    space.sh(&format!("grep -rlF '{text}' .")).stdout
}

#[test]
fn an_echo_of_a_secret_field_is_in_no_file_and_replays_exactly() {
    let space = Space::sqlite();
    let mut run = space.start(none());
    let first = run.execute(&charge(CARD));
    // So many other secrets come between the begin and the finish that the job no longer counts it as recent.
    (0..40).for_each(|number| _ = run.succeed(&charge(&format!("card-{number:04}")), "ok"));
    let receipt = json!({ "text": format!("charged {CARD}"), "url": format!("/?card={}", CARD.replace(' ', "+")), "pin": 471_193 });
    run.finish(&first, "succeeded", json!({ "result": receipt, "external_id": CARD }));
    run.crash();

    let mut run = space.start(none());
    assert_eq!(run.receipt(&charge(CARD)), receipt);
    let failure = json!({ "class": "execution", "message": format!("ValueError: {CARD}") });
    run.in_run("run.end", json!({ "status": "failed", "failure": failure })).unwrap();
    for secret in [CARD, "4242+4242", ":471193"] {
        assert_eq!(files_with(&space, secret), "", "{secret}");
    }
    assert_eq!(space.calls(None)[0]["result"]["text"], "charged [masked]");
    space.ledger(&["verify"]).exits(0);
}

#[test]
fn an_echo_in_a_commands_long_or_binary_output_is_in_no_file_and_replays_exactly() {
    let space = Space::sqlite();
    space.write("ledger.toml", "[[rule]]\ncommand = 'sh show *'\nsecret_fields = ['argv']\n");
    // Its stdout fills three chunks, and its stderr is short but no text.
    space.write("show", "echo ran >> log; yes \"card $1\" | head -n 100000; printf '\\377%s' \"$1\" >&2");
    space.write("job.sh", "ledger exec -- sh show \"$(cat card)\" > $OUT.out 2> $OUT.err; test $OUT = second");
    space.write("card", CARD);
    space.sh(&format!("OUT=first ledger run {} -- sh job.sh", space.job)).exits(1);
    space.sh(&format!("OUT=second ledger resume {}", space.job)).exits(0);

    assert_eq!(space.read("log"), "ran\n");
    assert!(space.read("second.out") == format!("card {CARD}\n").repeat(100_000));
    assert!(std::fs::read(space.path("second.err")).unwrap().ends_with(&[b"\xff", CARD.as_bytes()].concat()));
    assert_eq!(space.sh(&format!("grep -rlF '{CARD}' .ledger")).stdout, "");
    let shown = space.json(&["query", "--reveal"]);
    let stored =
        space.sh(&format!("echo {} | base64 -d | tr -d '\\377'", shown["calls"][0]["result"]["stderr"]["base64"]));
    assert!(stored.stdout.starts_with("[withheld "), "{}", stored.stdout);
    space.ledger(&["verify"]).exits(0);
}

#[test]
fn an_output_file_that_holds_a_secret_field_is_checked_but_never_stored() {
    let space = Space::sqlite();
    let mut run = space.start(none());
    let first = run.execute(&merged(charge(CARD), json!({ "outputs": ["receipt", "archive", "total"] })));
    // The card lies across the first two chunks.
    let receipt = format!("{}{CARD}", " ".repeat(ledger_core::limits::CHUNK_BYTES - 5));
    space.write("receipt", &receipt);
    space.sh(&format!("mkdir archive; echo '{CARD}' > archive/card; echo 900 > total")).exits(0);
    run.finish(&first, "succeeded", none());
    // This call does not know the secret, and declares only one of the two that it changes.
    let second = run.execute(&merged(call("sign", none()), json!({ "outputs": ["receipt"] })));
    space.sh("echo signed >> receipt; echo signed >> archive/card").exits(0);
    run.finish(&second, "succeeded", none());
    run.crash();
    assert_eq!(space.sh(&format!("grep -rlF '{}' .ledger", &CARD[5..])).stdout, "");

    space.sh("rm total").exits(0);
    space.start(none()).crash();
    assert_eq!(space.read("total"), "900\n");
    space.sh("rm receipt").exits(0);
    assert_eq!(space.refusal(none()), "inconsistent");
    space.ledger(&["verify"]).exits(0);
}

#[test]
fn a_secret_field_that_turns_up_in_another_call_is_masked_there() {
    let space = Space::new();
    let mut run = space.start(none());
    run.succeed(&charge(CARD), "ok");
    let note = call("note", json!({ "text": format!("paid with {CARD}") }));
    run.succeed(&note, format!("noted {CARD}"));
    (0..40).for_each(|number| _ = run.succeed(&charge(&format!("card-{number:04}")), "ok"));
    let shown = &space.calls(None)[1];
    assert_eq!((&shown["args"]["text"], &shown["result"]), (&json!("paid with [masked]"), &json!("noted [masked]")));
    run.crash();
    assert_eq!(space.start(none()).receipt(&note), format!("noted {CARD}"));
}

#[test]
fn the_secrets_of_a_callers_environment_are_masked_for_every_reader() {
    let (space, secret) = (Space::new(), "plain words");
    space.write("job.sh", "ledger exec --effect write -- echo \"$MAIL_PASSWORD\" s3cr3t-url \"$REGION\"; exit 1");
    let variables =
        format!("MAIL_PASSWORD='{secret}' DB=postgres://a:s3cr3t-url@db/x REGION=eu-west-1 UNUSED_TOKEN=abcdefgh");
    let run = || space.sh(&format!("{variables} ledger run {} -- sh job.sh", space.job)).exits(1);
    assert_eq!(run().stdout, format!("{secret} s3cr3t-url eu-west-1\n"));
    let resumed = run().says("was not run again");
    assert!(resumed.stdout.starts_with(secret) && !resumed.stderr.contains(secret), "{resumed:?}");

    assert_eq!(space.calls(None)[0]["result"]["stdout"], "[masked] [masked] eu-west-1\n");
    let key = space.calls(None)[0]["idempotency_key"].as_str().unwrap().to_owned();
    space.ledger(&["resolve", &key, "invalidate", "--reason", &format!("it sent {secret}")]).exits(0);
    let followed = space.rpc().ask("events.follow", json!({ "job": space.job })).unwrap().to_string();
    assert!(followed.contains("it sent [masked]") && !followed.contains(secret), "{followed}");
    for words in [&["query", &key][..], &["status", &space.job], &["packet", &space.job], &["events", &space.job]] {
        let shown = space.ledger(words).exits(0).stdout;
        assert!(!shown.contains(secret) && !shown.contains("s3cr3t"), "{shown}");
    }
    assert_eq!(space.sh(&format!("grep -rlF '{secret}' .ledger --include '*.md' --include '*.json'")).stdout, "");
    space.ledger(&["query", &key, "--reveal"]).says(secret);
}

#[test]
fn a_preview_of_a_large_value_shows_no_part_of_a_secret() {
    let space = Space::new();
    let mut run = space.start(none());
    for length in (1990..2040).step_by(4) {
        let text = format!("{} postgres://ana:Zq81xKvT0pLm@db/x {}", "a".repeat(length), "b ".repeat(20_000));
        run.succeed(&call("log", json!({ "text": text })), text);
    }
    let page = run.ask("call.query", json!({ "job": space.job, "max_value_chars": 3000 })).unwrap().to_string();
    assert!(page.contains("bytes in all") && !page.contains("Zq8"), "{page}");
}
