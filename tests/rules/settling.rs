//! Settling many calls: `resolve` by filter, and `resume` with `--dry-run` or `-i`.

use serde_json::{Value, json};

use crate::support::{Harness, Space};
use crate::{call, none};

fn doubt(run: &mut Harness, tool: &str, order: u32) -> Value {
    let begun = run.execute(&call(tool, json!({ "order": order })));
    run.finish(&begun, "in_doubt", none());
    begun
}

fn statuses(space: &Space) -> Value {
    space.calls(None).iter().map(|call| call["status"].clone()).collect()
}

#[test]
fn a_filter_decides_only_the_calls_that_a_dry_run_showed() {
    let space = Space::new();
    let mut run = space.start(none());
    doubt(&mut run, "mail", 1);
    doubt(&mut run, "pay", 1);
    let resolve = |more: &[&str]| {
        let filter = ["resolve", "skip", "--reason", "outage", "--job", &space.job, "--tool", "mail"];
        space.ledger(&[&filter, more].concat())
    };
    let digest = || {
        let shown: Value = serde_json::from_str(&resolve(&["--dry-run", "--format", "json"]).exits(0).stdout).unwrap();
        shown["confirm"].as_str().unwrap().to_owned()
    };
    resolve(&[]).exits(2).says("--dry-run");
    let outdated = digest();
    resolve(&["--dry-run"]).exits(0).says(r#"in_doubt  mail {"order":1}"#).says(&outdated);
    doubt(&mut run, "mail", 2);
    resolve(&["--confirm", &outdated]).exits(1).says("nothing was decided");
    assert_eq!(statuses(&space), json!(["in_doubt", "in_doubt", "in_doubt"]));
    run.succeed(&call("mail", json!({ "order": 3 })), 1);
    resolve(&["--confirm", &digest()]).exits(1).says("recorded skip for 2 of 3").says("`skip` does not apply");
    assert_eq!(statuses(&space), json!(["skipped", "in_doubt", "skipped", "succeeded"]));
    for empty in [&[][..], &["--text", ""], &["--tool", ""]] {
        space.ledger(&[&["resolve", "skip", "--reason", "x", "--dry-run"], empty].concat()).exits(2).says("empty");
    }
}

#[test]
fn a_call_that_changes_or_appears_while_the_person_reads_is_not_decided() {
    let space = Space::new();
    let mut run = space.start(none());
    let [changed, _] = [1, 2].map(|order| doubt(&mut run, "mail", order));
    let args = ["resolve", "skip", "--reason", "outage", "--job", &space.job, "--status", "in_doubt"];
    let mut terminal = space.at_terminal(&args);
    terminal.answer("[y/N]", "");
    assert_eq!((terminal.process.wait(), statuses(&space)), (1, json!(["in_doubt", "in_doubt"])));
    let mut terminal = space.at_terminal(&args);
    assert!(terminal.expect("for 2 calls?").contains(r#"{"order":2}"#));
    run.resolve(&changed, "rerun", none()).unwrap();
    doubt(&mut run, "mail", 1);
    doubt(&mut run, "mail", 3);
    terminal.answer("[y/N]", "y");
    terminal.expect("has changed since you looked at it");
    assert_eq!((terminal.process.wait(), statuses(&space)), (1, json!(["in_doubt", "skipped", "in_doubt"])));
}

/// One write that succeeds, one that is killed the first time, and one that needs approval.
fn held_job(space: &Space, policy: &str) {
    space.write("ledger.toml", format!("[[rule]]\ntool = 'touch'\napproval = true\n{policy}"));
    space.write("pay.sh", "echo paid >> log; [ -e again ] || { : > again; kill -9 $$; }");
    space.write("job.sh", "set -e; ledger exec -- mkdir made; ledger exec -- sh pay.sh; ledger exec -- touch shipped");
    space.write("settings", "1");
    space.ledger(&["run", &space.job, "--config", "settings", "--", "sh", "job.sh"]).exits(137);
}

#[test]
fn a_dry_run_says_what_a_resume_would_do_and_changes_nothing() {
    let space = Space::new();
    held_job(&space, "");
    let record = || (space.json(&["status", &space.job]), space.json(&["events", &space.job]), space.calls(None));
    let (before, dry_run) = (record(), || space.ledger(&["resume", &space.job, "--dry-run"]));
    dry_run().exits(75).says("1 call would replay:").says("mkdir made").says("1 call would be held:").says("hold sh");
    space.write("ledger.toml", "[[rule]]\ntool = 'sh'\non_interrupt = 'rerun'");
    dry_run().exits(0).says("rerun sh").says("1 call would execute:");
    space.write("ledger.toml", "[[rule]]\ntool = 'sh'\nprobe = 'test -s log && echo yes'");
    dry_run().exits(0).says("adopt sh").says("2 calls would replay:");
    space.write("settings", "2");
    let refusal = dry_run().exits(75).stderr;
    assert_eq!(record(), before);
    assert_eq!((space.read("log"), refusal), ("paid\n".into(), space.ledger(&["resume", &space.job]).exits(75).stderr));
    space.write("settings", "1");
    space.ledger(&["resume", &space.job]).exits(0);
    space.ledger(&["verify", &space.job]).exits(0);
}

#[test]
fn an_interactive_resume_asks_about_each_hold_until_the_job_is_done() {
    let space = Space::new();
    held_job(&space, "");
    space.ledger(&["resume", &space.job, "-i"]).exits(2).says("terminal");
    let mut terminal = space.at_terminal(&["resume", &space.job, "-i"]);
    terminal.answer("quit:", "quit");
    assert_eq!((terminal.process.wait(), statuses(&space)), (75, json!(["succeeded", "in_doubt"])));
    let mut terminal = space.at_terminal(&["resume", &space.job, "-i"]);
    terminal.answer("quit:", "later");
    assert_eq!(terminal.process.wait(), 75);

    let mut terminal = space.at_terminal(&["resume", &space.job, "-i"]);
    assert!(terminal.answer("quit:", "approve").contains("sh pay.sh"));
    terminal.answer("quit:", "adopt");
    terminal.answer("does not read it):", "receipt 7");
    terminal.answer("Reason:", "the bank has it");
    terminal.expect("receipt 7");
    assert!(terminal.answer("quit:", "approve").contains("is awaiting_approval: touch shipped"));
    terminal.answer("Reason:", "ship it");
    assert_eq!(terminal.process.wait(), 0);
    assert_eq!((space.read("log"), space.path("shipped").exists()), ("paid\n".into(), true));
    let decided = space.json(&["decisions", "--job", &space.job, "--decider", "person"]);
    assert_eq!(crate::support::actions(&decided), ["sh:adopt", "touch:approve"]);
}

#[test]
fn the_second_of_two_decisions_learns_who_decided_what_and_why() {
    let space = Space::new();
    let mut first = space.start(none());
    first.succeed(&call("post", json!({ "at": 1 })), 1);
    let paid = doubt(&mut first, "pay", 1);
    first.crash();
    let mut run = space.start(none());
    let reworded = run.begin(&call("post", json!({ "at": 2 })));
    for (begun, winner, loser) in [(&paid, "adopt", "rerun"), (&reworded, "same", "approve")] {
        let decision = run.resolve(begun, winner, json!({ "reason": "seen in the books" })).unwrap();
        assert_eq!(run.resolve(begun, loser, none()).unwrap_err(), "wrong_status");
        let key = begun["idempotency_key"].as_str().unwrap()[..12].to_uppercase();
        let told = format!("{} decided `{winner}`", decision["decided_by"].as_str().unwrap());
        space.ledger(&["resolve", &key, loser, "--reason", "x"]).exits(1).says(&told).says("seen in the books");
    }
    let older = space.calls(None)[0]["idempotency_key"].take();
    space.ledger(&["query", older.as_str().unwrap()]).exits(0).says("after same by").says("seen in the books");
}

#[test]
fn a_result_that_a_resume_would_reject_is_not_adopted() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'pay'\nrequire = ['id']");
    let mut run = space.start(none());
    let pay = json!({ "tool": "pay", "args": {}, "rules": [{ "tool": "pay", "require": ["fee.cents"] }] });
    let begun = run.execute(&pay);
    run.crash();
    let key = begun["idempotency_key"].as_str().unwrap();
    let adopt = |result: &str| space.ledger(&["resolve", key, "adopt", "--reason", "x", "--result", result]);
    adopt(r#"{"id": 1}"#).exits(2).says("lacks fee.cents");
    adopt(r#"{"fee": {"cents": 1}}"#).exits(2).says("lacks id");
    adopt(r#"{"id": 1, "fee": {"cents": 1}}"#).exits(0).says("Nothing will resume the job by itself");
    assert_eq!(space.start(none()).receipt(&pay)["id"], 1);
}

#[test]
fn a_job_waits_for_its_decisions_and_then_for_a_worker() {
    let space = Space::new();
    let mut run = space.start(json!({ "input": 1 }));
    let begun = doubt(&mut run, "pay", 1);
    run.end("interrupted").unwrap();
    let next = |run: &mut Harness| run.ask("job.outlook", json!({ "job": space.job })).unwrap()["next"].take();
    let needy = || space.json(&["status", "--needs-person"])["jobs"].to_string().contains(&space.job);
    assert_eq!((next(&mut run), needy()), (json!("decision"), true));
    run.resolve(&begun, "skip", none()).unwrap();
    assert_eq!((next(&mut run), needy()), (json!("worker"), false));
    let mut resumed = space.start(none());
    assert_eq!(next(&mut resumed), "live");
    resumed.end("succeeded").unwrap();
    assert_eq!(next(&mut resumed), "done");
    assert_eq!(run.ask("job.outlook", json!({ "job": space.job, "run_id": "x" })).unwrap_err(), "not_found");
}

#[test]
fn a_decision_is_no_sign_of_life_of_the_run() {
    let space = Space::new();
    let mut run = space.start(none());
    let begun = doubt(&mut run, "pay", 1);
    std::thread::sleep(std::time::Duration::from_millis(5));
    let decision = run.resolve(&begun, "skip", none()).unwrap();
    let heard_at = space.json(&["status", &space.job])["heard_at"].take();
    assert!(heard_at.as_str().unwrap() < decision["decided_at"].as_str().unwrap());
}
