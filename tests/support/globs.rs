//! A token's globs mean the same in a list, which the database filters, and for one job, which the core does.

use serde_json::json;

use crate::rig::Service;

pub fn lists_and_lookups_agree(service: &Service) {
    let jobs = ["a", "a/1", "A/1", "a/x/1", "a/xy", "a_1", "aa", "é%/1", "éz/1"];
    jobs.iter().for_each(|job| _ = service.ask("run.start", json!({ "job": job })));
    for (glob, fitting) in [
        ("a/*", &["a/1", "a/x/1", "a/xy"][..]),
        ("a", &["a"]),
        ("a*a", &["aa"]),
        ("a_*", &["a_1"]),
        ("a/*/*", &["a/x/1"]),
        ("*x*", &["a/x/1", "a/xy"]),
        ("é%*/1", &["é%/1"]),
        ("*", &jobs),
    ] {
        let made = service.space.ledger(&["token", "create", "--role", "auditor", "--jobs", glob]).exits(0).stdout;
        let ask = |method, params| service.post(made.trim(), method, params);
        let listed = ask("job.list", json!({})).ok()["jobs"].take();
        assert_eq!(Vec::from_iter(listed.as_array().unwrap().iter().rev().map(|line| &line["job"])), fitting, "{glob}");
        let followed = ask("events.follow", json!({ "types": ["run.start"] })).ok()["events"].take();
        assert_eq!(followed.as_array().unwrap().len(), fitting.len(), "{glob}");
        assert!(jobs.iter().all(|job| fitting.contains(job) == (ask("job.get", json!({ "job": job })).status == 200)));
        for (method, params) in [
            ("call.query", json!({ "newest_first": true })),
            ("call.totals", json!({ "group_by": ["job"] })),
            ("decision.query", json!({})),
            ("job.recoverable", json!({ "by": "input" })),
            ("ledger.verify", json!({})),
        ] {
            ask(method, params).ok();
        }
        ask("call.get", json!({ "idempotency_key": "a" })).refused(404, "not_found");
        ask("checkpoint.get", json!({ "checkpoint_id": "a" })).refused(404, "not_found");
    }
}
