//! Which packets and summaries the home keeps, and making the others again.

use serde_json::{Value, json};

use crate::support::{Harness, Space};
use crate::{call, none};

/// An encrypted ledger has no report files.
fn unencrypted() -> Space {
    let mut space = Space::new();
    space.env.retain(|(name, _)| name != "LEDGER_KEY_FILE");
    space
}

fn kept(space: &Space) -> Vec<String> {
    let names = std::fs::read_dir(space.path(".ledger")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.filter_map(|name| Some(name.to_str()?.strip_suffix(".md")?.to_owned())).collect();
    names.sort();
    names
}

fn file(space: &Space, report: &str, run: &Harness, form: &str) -> String {
    space.read(&format!(".ledger/{report}_{}.{form}", run.run_id()))
}

#[test]
fn only_the_latest_reports_are_kept_and_the_others_are_made_again_as_they_were() {
    let space = unencrypted();
    let pay = |cents: u32| call("pay", json!({ "cents": cents }));
    let mut first = space.start(json!({ "goal": "Pay them" }));
    first.succeed(&pay(1), "p-1");
    first.fail(&call("mail", none()));
    let lost = first.execute(&pay(2));
    first.crash();
    let mut second = space.start(none());
    let packet = file(&space, "resume_packet", &second, "md");
    second.receipt(&pay(1));
    second.end("failed").unwrap();
    let summary = ["md", "json"].map(|form| file(&space, "job_completion", &second, form));
    second.resolve(&lost, "rerun", none()).unwrap();
    let mut third = space.start(none());
    third.receipt(&pay(1));
    [pay(2), pay(3)].iter().for_each(|call| _ = third.succeed(call, "later"));
    third.end("succeeded").unwrap();
    assert_eq!(kept(&space), ["job_completion", "resume_packet"].map(|report| format!("{report}_{}", third.run_id())));
    assert_eq!(file(&space, "job_completion", &second, "json") + &file(&space, "resume_packet", &second, "json"), "");
    assert_eq!(space.ledger(&["summary", &space.job]).exits(0).stdout, file(&space, "job_completion", &third, "md"));
    for lineage in ["current", "closed"] {
        assert_eq!(space.ledger(&["packet", &second.run_id()]).exits(0).stdout, packet, "{lineage}");
        let again = ["md", "json"].map(|form| space.ledger(&["summary", &second.run_id(), "--format", form]).stdout);
        assert_eq!(again, summary, "{lineage}");
        space.start(json!({ "mode": "clean" })).end("succeeded").unwrap();
    }
    assert_eq!(kept(&space).len(), 2);
    space.ledger(&["summary", &format!("{}-not", space.job)]).exits(1).says("not_found");
}

#[test]
fn a_turns_summary_has_its_own_writes_and_an_empty_turn_has_none() {
    let space = unencrypted();
    let turn = |name: usize, mails: &[&str]| {
        let mut run = space.start(json!({ "style": "continue", "turn": name.to_string() }));
        mails.iter().for_each(|&to| _ = run.succeed(&call("mail", json!(to)), "sent"));
        run.end("succeeded").unwrap();
        run
    };
    let mailed =
        |summary: Value| Vec::from_iter(summary["writes"].as_array().unwrap().iter().map(|call| call["args"].clone()));
    turn(0, &[]);
    assert!(kept(&space).is_empty());
    let first = turn(1, &["ana"]);
    (2..8).for_each(|name| _ = turn(name, &[]));
    assert_eq!(kept(&space), [format!("job_completion_{}", first.run_id())]);
    let last = turn(8, &["bo", "cy"]);
    assert_eq!(kept(&space), [format!("job_completion_{}", last.run_id())]);
    assert_eq!(mailed(serde_json::from_str(&file(&space, "job_completion", &last, "json")).unwrap()), ["bo", "cy"]);
    assert_eq!(mailed(space.json(&["summary", &first.run_id()])), ["ana"]);
    assert_eq!(mailed(space.json(&["summary", &space.job])), ["ana", "bo", "cy"]);
}
