//! Unproven failures, earlier attempts, the downstream key, and commands that outlive their run.

use serde_json::{Value, json};

use crate::support::{Harness, Space, actions, until};
use crate::{call, none, with_effect};

fn raise(run: &mut Harness, call: &Value) -> Value {
    let begun = run.execute(call);
    let finish = json!({ "idempotency_key": begun["idempotency_key"], "observed": { "classes": ["KeyError"] }, "error": "boom" });
    assert_eq!(run.in_run("call.finish", finish).unwrap()["unproven"], true);
    begun
}

#[test]
fn an_unproven_failure_stops_nothing_and_every_report_says_that_it_may_have_acted() {
    let space = Space::new();
    let mut run = space.start(none());
    raise(&mut run, &call("mail", json!(1)));
    (2..20).for_each(|to| _ = run.fail(&call("mail", json!(to))));
    run.end("succeeded").unwrap();
    space.ledger(&["packet", &space.job]).says("may have taken effect");
    space.ledger(&["query", "--job", &space.job]).says("may have acted");
    assert_eq!(space.json(&["query", "--job", &space.job, "--unproven"])["calls"].as_array().unwrap().len(), 1);
    assert!(space.report("job_completion", &run.run_id(), "md").contains("may have acted"));
    let replay = space.start(json!({ "if_done": "skip" })).begin(&call("mail", json!(1)));
    assert_eq!((&replay["verdict"], &replay["unproven"]), (&json!("replay"), &json!(true)));
}

#[test]
fn an_unproven_failure_is_held_wherever_it_would_execute_again() {
    let mail = call("mail", none());
    for style in ["replay", "continue"] {
        for ending in [None, Some("failed")] {
            let space = Space::new();
            let mut run = space.start(json!({ "style": style }));
            let first = raise(&mut run, &mail);
            if let Some(status) = ending {
                run.end(status).unwrap();
                run = space.start(none());
            }
            assert_eq!(run.held(&mail), "in_doubt", "{style} {ending:?}");
            run.resolve(&first, "rerun", none()).unwrap();
            assert_eq!(run.execute(&mail)["downstream_key"], first["downstream_key"]);
        }
    }
}

#[test]
fn a_probe_on_interrupt_or_retry_failed_settles_an_unproven_failure() {
    let mail = call("mail", none());
    for (rule, retry_failed, verdict) in [
        ("probe = 'echo yes'", false, "replay"),
        ("probe = 'echo no'\nsettle_s = 0", false, "execute"),
        ("on_interrupt = 'rerun'", false, "execute"),
        ("", true, "execute"),
        ("probe = 'echo yes'", true, "replay"),
    ] {
        let space = Space::new();
        space.write("ledger.toml", format!("[[rule]]\ntool = 'mail'\n{rule}"));
        let mut run = space.start(none());
        raise(&mut run, &mail);
        run.end("failed").unwrap();
        assert_eq!(space.start(json!({ "retry_failed": retry_failed })).begin(&mail)["verdict"], verdict, "{rule}");
    }
}

#[test]
fn retry_failed_also_releases_an_unproven_failure_that_was_already_held() {
    let (space, mail) = (Space::new(), call("mail", none()));
    let mut run = space.start(json!({ "style": "continue" }));
    raise(&mut run, &mail);
    run.held(&mail);
    run.crash();
    assert_eq!(actions(&space.start(json!({ "retry_failed": true })).started), ["mail:rerun"]);
}

#[test]
fn an_unproven_failure_counts_for_divergence_even_when_a_retry_is_due() {
    let space = Space::new();
    let mut run = space.start(none());
    raise(&mut run, &call("mail", json!({ "at": 1 })));
    run.end("failed").unwrap();
    assert_eq!(space.start(none()).held(&call("mail", json!({ "at": 2 }))), "diverged");
}

#[test]
fn a_finish_needs_exactly_one_account_of_the_end() {
    let space = Space::new();
    let mut run = space.start(none());
    let key = run.execute(&call("mail", none()))["idempotency_key"].take();
    for finish in
        [json!({ "idempotency_key": key }), json!({ "idempotency_key": key, "status": "failed", "observed": {} })]
    {
        assert_eq!(run.in_run("call.finish", finish).unwrap_err(), "invalid_params");
    }
}

#[test]
fn a_checkpoint_remembers_just_the_attempts_that_its_run_had() {
    let (space, pay) = (Space::new(), with_effect("pay", "once"));
    let mut run = space.start(none());
    run.fail(&pay);
    run.in_run("run.checkpoint", json!({ "state": 1 })).unwrap();
    run.fail(&pay);
    run.succeed(&pay, "paid");
    run.crash();
    for (from, failures) in [("checkpoint", 1), ("start", 2)] {
        let mut run = space.start(json!({ "from": from }));
        (0..failures).for_each(|_| assert_eq!(run.begin(&pay)["status"], "failed", "from {from}"));
        assert_eq!(run.receipt(&pay), "paid");
        run.crash();
    }
}

#[test]
fn a_due_retry_survives_a_crash_after_other_writes_that_the_code_comes_back_to() {
    let space = Space::new();
    let (mail, log) = (call("mail", none()), call("log", none()));
    let mut run = space.start(none());
    run.fail(&mail);
    run.end("failed").unwrap();
    let mut run = space.start(none());
    run.succeed(&log, 1);
    run.crash();
    let mut run = space.start(none());
    run.receipt(&log);
    run.execute(&mail);
}

#[test]
fn a_command_gets_a_new_downstream_key_only_after_it_is_invalidated() {
    let space = Space::new();
    space.write("job.sh", "ledger exec -- sh -c 'echo $LEDGER_DOWNSTREAM_KEY >> keys; test -e go'");
    space.ledger(&["run", &space.job, "--", "sh", "job.sh"]).exits(1);
    space.write("go", "");
    space.ledger(&["resume", &space.job]).exits(0);
    let key = space.calls(None)[0]["idempotency_key"].as_str().unwrap().to_owned();
    space.ledger(&["resolve", &key, "invalidate", "--reason", "again"]).exits(0);
    space.ledger(&["resume", &space.job]).exits(0);
    assert_eq!(space.read("keys").lines().map(|line| line == key).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn no_rerun_executes_while_the_earlier_process_lives() {
    let space = Space::new();
    space.write("job.sh", "ledger exec -- sh -c 'echo paid >> log; until test -e go; do sleep 0.02; done'");
    let mut job = space.background(&["run", &space.job, "--", "sh", "job.sh"]);
    until("the payment", || space.read("log") == "paid\n");
    job.signal(rustix::process::Signal::KILL);
    job.wait();
    let key = space.calls(Some("running"))[0]["idempotency_key"].as_str().unwrap().to_owned();
    let resolve = |action| space.ledger(&["resolve", &key, action, "--reason", "checked"]);
    resolve("rerun").exits(1).says("still running as process");
    resolve("skip").exits(0);
    resolve("invalidate").exits(0);
    space.ledger(&["resume", &space.job]).exits(75).says("still running as process");
    space.write("go", "");
    until("its late success", || !space.calls(Some("succeeded")).is_empty());
    assert_eq!(space.read("log"), "paid\n");
}

#[test]
fn a_command_that_cannot_be_seen_is_running_for_as_long_as_its_lease() {
    let space = Space::new();
    let mut run = space.start(none());
    let begun = run.execute(&call("pay", none()));
    let process =
        json!({ "host": "elsewhere", "machine": "other", "boot": "b", "namespace": 1, "pid": 7, "started": 1 });
    let mut renew = |seconds: f64| {
        let attach = json!({ "idempotency_key": begun["idempotency_key"], "process": process, "lease_s": seconds });
        run.in_run("call.attach", attach).unwrap();
        _ = run.end("crashed");
    };
    renew(600.0);
    assert_eq!(space.calls(None)[0]["status"], "running");
    renew(0.001);
    until("the lease to lapse", || space.calls(None)[0]["status"] == "in_doubt");
}

#[test]
fn a_stopped_command_runs_when_an_attended_model_insists() {
    for (effect, attended, runs) in [("write", true, true), ("write", false, false), ("once", true, false)] {
        let space = Space::new();
        let mut run = space.start(json!({ "style": "continue" }));
        let deploy =
            json!({ "tool": "bash", "args": { "command": "./deploy" }, "effect": effect, "attended": attended });
        let begun = run.execute(&deploy);
        run.in_run(
            "call.finish",
            json!({ "idempotency_key": begun["idempotency_key"], "observed": { "cancelled": true } }),
        )
        .unwrap();
        assert_eq!(run.held(&deploy), "in_doubt");
        assert_eq!(run.begin(&deploy)["verdict"] == "execute", runs, "{effect} {attended}");
    }
}

#[test]
fn a_decision_records_who_made_it_and_no_model_approves() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true");
    let mut run = space.start(none());
    let waiting = run.begin(&call("refund", none()));
    assert_eq!(run.resolve(&waiting, "approve", json!({ "by": "model" })).unwrap_err(), "forbidden");
    assert_eq!(run.resolve(&waiting, "approve", json!({ "by": "rule" })).unwrap_err(), "invalid_params");
    let sent = run.succeed(&call("mail", none()), 1);
    let decision = run.resolve(&sent, "invalidate", json!({ "by": "model" })).unwrap();
    assert_eq!(decision["decider"], "model");
    assert!(decision["decided_by"].as_str().unwrap().starts_with("model, for "));
}

#[test]
fn a_decision_settles_an_unproven_failure_before_anyone_asks_again() {
    let (space, mail) = (Space::new(), call("mail", none()));
    let mut run = space.start(json!({ "style": "continue" }));
    let failed = raise(&mut run, &mail);
    run.resolve(&failed, "adopt", json!({ "result": "m-1" })).unwrap();
    assert_eq!(run.receipt(&mail), "m-1");
}
