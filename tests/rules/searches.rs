//! The auditor's questions. Each test keeps to jobs with its own label, since the ledger may be shared.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

fn start(space: &Space, name: &str, team: &str) -> Harness {
    space.start(json!({ "job": format!("{}-{name}", space.job), "labels": { "test": space.job, "team": team } }))
}

fn search(space: &Space, args: &[&str]) -> Value {
    space.json(&[args, &["--label", &format!("test={}", space.job)]].concat())
}

fn column(rows: &Value, pointer: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn tools(space: &Space, args: &[&str]) -> Value {
    column(&search(space, &[&["query"], args].concat())["calls"], "/tool")
}

/// A moment that no event shares.
fn moment() -> String {
    std::thread::sleep(Duration::from_millis(5));
    let now = ledger_engine::clock::now().to_string();
    std::thread::sleep(Duration::from_millis(5));
    now
}

#[test]
fn an_approval_is_listed_with_what_was_approved_whatever_was_decided_later() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true\nignore_fields = ['note']");
    let refund = |note| call("refund", json!({ "cents": 5, "note": note, "password": "hunter2" }));
    let mut run = start(&space, "a", "x");
    let held = run.begin(&refund("first"));
    run.resolve(&held, "approve", json!({ "reason": "the customer is right" })).unwrap();
    let begun = run.execute(&refund("first"));
    run.finish(&begun, "in_doubt", none());
    let between = moment();
    run.resolve(&held, "rerun", json!({ "by": "model" })).unwrap();
    assert_eq!(run.held(&refund("second")), "approval");
    run.resolve(&held, "deny", none()).unwrap();

    let decisions = |args: &[&str]| search(&space, &[&["decisions"], args].concat())["decisions"].take();
    let approvals = decisions(&["--action", "approve"]);
    assert_eq!(column(&approvals, "/reason"), json!(["the customer is right"]));
    assert_eq!(approvals[0]["args"], json!({ "cents": 5, "note": "first", "password": "[masked]" }));
    assert_eq!(
        (&approvals[0]["call"]["status"], &approvals[0]["call"]["args"]["note"]),
        (&json!("failed"), &json!("second"))
    );
    assert_eq!(decisions(&["--action", "approve", "--reveal"])[0]["args"]["password"], "hunter2");
    let approver = approvals[0]["decided_by"].as_str().unwrap();
    for (filter, actions) in [
        (&["--decider", "model"][..], json!(["rerun"])),
        (&["--decider", "person", "--actor", approver, "--tool", "ref*"], json!(["approve", "deny"])),
        (&["--since", &between, "--newest-first"], json!(["deny", "rerun"])),
        (&["--until", &between, "--decider", "person"], json!(["approve"])),
        (&["--actor", "approve"], json!([])),
        (&["--tool", "fund"], json!([])),
        (&["--label", "team=y"], json!([])),
    ] {
        assert_eq!(column(&decisions(filter), "/action"), actions, "{filter:?}");
    }
    let first = search(&space, &["decisions", "--limit", "1", "--decider", "person"]);
    let rest = decisions(&["--decider", "person", "--cursor", first["next_cursor"].as_str().unwrap()]);
    assert_eq!(column(&rest, "/action"), json!(["deny"]));
    for format in ["table", "csv", "jsonl"] {
        let args = ["decisions", "--job", &format!("{}-a", space.job), "--format", format];
        let shown = space.ledger(&args).exits(0).says("the customer is right").says("first");
        assert!(!shown.stdout.contains("hunter2"));
    }
}

#[test]
fn a_search_by_time_covers_every_attempt() {
    let space = Space::new();
    let (mut run, flaky) = (start(&space, "a", "x"), call("flaky", none()));
    let flaky = merged(flaky, json!({ "key": "k" }));
    run.fail(&flaky);
    let after_first = moment();
    run.succeed(&call("other", none()), 1);
    let before_second = moment();
    run.succeed(&flaky, 1);
    for order in [&[][..], &["--newest-first"]] {
        let found = |args: &[&str]| tools(&space, &[args, order].concat());
        assert_eq!(found(&["--until", &after_first]), json!(["flaky"]));
        assert_eq!(found(&["--since", &after_first, "--until", &before_second]), json!(["other"]));
        assert_eq!(found(&["--since", &before_second]), json!(["flaky"]));
        assert_eq!(found(&["--until", "yesterday"]), json!([]));
        assert_eq!(found(&["--since", "yesterday", "--tool", "other"]), json!(["other"]));
    }
}

#[test]
fn newest_first_is_by_time_across_jobs_and_a_retry_between_pages_moves_nothing() {
    let space = Space::new();
    let mut runs: Vec<_> = (0..6).map(|job| start(&space, &job.to_string(), "x")).collect();
    let keyed = |n: usize| json!({ "tool": format!("t{n}"), "args": {}, "key": "k" });
    let job_of = |n: usize| n * n % 7 % 6;
    for n in 0..14 {
        runs[job_of(n)].fail(&keyed(n));
        moment();
    }
    runs[job_of(3)].fail(&keyed(3));
    let expected: Value = [3, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 2, 1, 0].map(|n| format!("t{n}")).into();
    assert_eq!(tools(&space, &["--newest-first"]), expected);
    let (mut listed, mut cursor) = (Vec::new(), Value::Null);
    for retried in [0, 13, 5, 3, 1] {
        let query = json!({ "labels": { "test": space.job }, "newest_first": true, "limit": 3, "cursor": cursor });
        let mut page = runs[0].ask("call.query", query).unwrap();
        listed.extend(page["calls"].as_array().unwrap().iter().map(|call| call["tool"].clone()));
        cursor = page["next_cursor"].take();
        moment();
        runs[job_of(retried)].fail(&keyed(retried));
    }
    assert_eq!((Value::from(listed), cursor), (expected, Value::Null));
    for cursor in ["1:1", "1.1.1", "x-y", &format!("{}_1.99999999999.1_1.1.1", "0".repeat(32))] {
        assert_eq!(
            runs[0].ask("call.query", json!({ "newest_first": true, "cursor": cursor })).unwrap_err(),
            "invalid_params"
        );
    }
}

#[test]
fn a_later_page_shows_its_calls_as_they_are_now_in_whichever_process() {
    let space = Space::new();
    let mut run = start(&space, "a", "x");
    let keyed = |n: usize| json!({ "tool": format!("t{n}"), "args": {}, "key": "k" });
    let begun: Vec<Value> = (0..8).map(|n| run.execute(&keyed(n))).collect();
    let mut other = space.rpc();
    let mut query = json!({ "labels": { "test": space.job }, "newest_first": true, "unfinished": true, "limit": 2 });
    let mut turn_page = |process: &mut crate::support::Harness| {
        let mut page = process.ask("call.query", query.clone()).unwrap();
        query["cursor"] = page["next_cursor"].take();
        page["calls"].as_array().unwrap().iter().map(|call| call["tool"].clone()).collect::<Value>()
    };
    assert_eq!(turn_page(&mut run), json!(["t7", "t6"]));
    assert_eq!(turn_page(&mut run), json!(["t5", "t4"]));
    run.finish(&begun[3], "succeeded", none());
    assert_eq!(turn_page(&mut run), json!(["t2", "t1"]));
    assert_eq!(turn_page(&mut other), json!(["t0"]));
    assert_eq!(query["cursor"], Value::Null);
}

#[test]
fn totals_count_calls_and_the_cost_of_tools_and_models() {
    let mut space = Space::new();
    let (mut one, mut other) = (start(&space, "a", "x"), start(&space, "b", "y"));
    let pay = json!({ "tool": "pay", "args": {}, "key": "k" });
    for (status, cost) in [("failed", 0.1), ("succeeded", 0.2)] {
        let begun = one.execute(&pay);
        one.finish(&begun, status, json!({ "cost_usd": cost }));
    }
    one.fail(&call("mail", json!("ana")));
    let ticket = one.in_run("model.begin", json!({ "name": "ask", "request": {} })).unwrap()["ticket"].take();
    let usage = json!({ "input_tokens": 100, "output_tokens": 7 });
    one.in_run("model.finish", json!({ "ticket": ticket, "model": "m1", "usage": usage, "cost_usd": 2.0 })).unwrap();
    other.execute(&call("mail", json!("bo")));
    other.crash();

    let totals = search(&space, &["query", "--group-by", "tool"]);
    assert_eq!(column(&totals["groups"], "/group/tool"), json!(["model:m1", "pay", "mail"]));
    assert_eq!(column(&totals["groups"], "/cost_usd"), json!([2.0, 0.3, 0.0]));
    let total = json!({ "calls": 3, "attempts": 4, "failed": 1, "model_calls": 1, "input_tokens": 100, "output_tokens": 7, "cost_usd": 2.3 });
    assert_eq!(totals["total"], total);
    let groups = |space: &Space, by: &str, more: &[&str]| {
        column(&search(space, &[&["query", "--group-by", by], more].concat())["groups"], &format!("/group/{by}"))
    };
    assert_eq!(groups(&space, "status", &["--tool", "mail"]), json!(["failed", "in_doubt"]));
    assert_eq!(groups(&space, "label:team", &["--status", "in_doubt"]), json!(["y"]));
    assert_eq!(groups(&space, "label:team", &["--text", "ana"]), json!(["x"]));
    assert_eq!(groups(&space, "effect", &[]), json!(["model", "write"]));
    assert_eq!(groups(&space, "tool", &["--effect", "write", "--limit", "1"]), json!(["pay"]));
    assert_eq!(groups(&space, "tool", &["--until", "yesterday"]), json!([]));
    space.ledger(&["query", "--group-by", "colour"]).exits(2).says("label:NAME");
    space.ledger(&["query", "--group-by", "job,tool", "--job", &format!("{}-a", space.job)]).exits(0).says("2.3");

    // These two zones never have the same date.
    let days = ["<+14>-14", "<-12>12"].map(|zone| {
        space.env.push(("TZ".into(), zone.into()));
        groups(&space, "day", &["--tool", "pay"])[0].as_str().unwrap().to_owned()
    });
    assert!(days[0] > days[1], "{days:?}");
}

#[test]
fn jobs_and_calls_are_found_by_label_and_by_who_started_them() {
    let space = Space::new();
    start(&space, "a", "x").succeed(&call("one", none()), 1);
    start(&space, "b", "y").succeed(&call("two", none()), 1);
    let jobs = |args: &[&str]| column(&search(&space, &[&["status"], args].concat())["jobs"], "/labels/team");
    assert_eq!(jobs(&[]), json!(["y", "x"]));
    assert_eq!(jobs(&["--label", "team=x"]), json!(["x"]));
    assert_eq!(tools(&space, &["--label", "team=y"]), json!(["two"]));
    let me = space.json(&["status", &format!("{}-a", space.job)])["runs"][0]["started_by"].take();
    let me = me.as_str().unwrap();
    assert_eq!(jobs(&["--actor", me, "--since", "yesterday"]), json!(["y", "x"]));
    assert_eq!(tools(&space, &["--actor", me.split('@').next().unwrap()]), json!(["one", "two"]));
    assert_eq!((jobs(&["--actor", "replay"]), tools(&space, &["--actor", "replay"])), (json!([]), json!([])));
    space.ledger(&["status", "--label", &format!("test={}", space.job)]).exits(0).says("team=y");
    space.ledger(&["status", "--label", "team"]).exits(2).says("NAME=VALUE");
}

#[test]
fn a_search_takes_text_and_times_as_people_paste_them() {
    let space = Space::new();
    start(&space, "a", "x").succeed(&call("mail", json!({ "to": "ana@example.com" })), 1);
    let started = search(&space, &["query"])["calls"][0]["started_at"].take();
    let second = format!("{}Z", &started.as_str().unwrap()[..19]);
    for filter in
        [&["--text", " Ana@example.com\u{200b}\n"][..], &["--since", &second, "--until", &second], &["--until", "now"]]
    {
        assert_eq!(tools(&space, filter), json!(["mail"]), "{filter:?}");
    }
    assert_eq!(tools(&space, &["--text", " "]), json!([]));
}

#[test]
fn jobs_are_listed_by_update_and_events_from_their_end() {
    let space = Space::new();
    let mut runs = ["a", "b", "c"].map(|name| start(&space, name, "x"));
    for job in [2, 0, 1] {
        moment();
        runs[job].succeed(&call("step", none()), 1);
    }
    let mut all = |method, mut params: Value, list: &str, member: &str| {
        let mut found = Vec::new();
        loop {
            let mut page = runs[0].ask(method, params.clone()).unwrap();
            found.push(page[list][0][member].take());
            params["cursor"] = page["next_cursor"].take();
            if params["cursor"].is_null() {
                return Value::from(found);
            }
        }
    };
    let [b, a, c] = ["b", "a", "c"].map(|name| format!("{}-{name}", space.job));
    let jobs = json!({ "labels": { "test": space.job }, "by_update": true, "limit": 1 });
    assert_eq!(all("job.list", jobs, "jobs", "job"), json!([b, a, c]));
    let events = json!({ "job": a, "types": ["call.begin", "call.finish"], "newest_first": true, "limit": 1 });
    assert_eq!(all("job.events", events, "events", "type"), json!(["call.finish", "call.begin"]));
}
