//! Work that must not grow with a job or a ledger. Each test does the same at one size and at ten times that.
//!
//! A run may look at each earlier call once. So where a test begins with a call that is not counted, that is why.

use std::sync::Arc;

use serde_json::{Value, json};
use tool_ledger::model::ProbeAnswer;

use crate::meter::{Meter, Work};
use crate::support::merged;

#[track_caller]
fn assert_flat(size: usize, work_at: impl Fn(&Meter, usize) -> Work) {
    let [small, large] = [size, 10 * size].map(|size| work_at(&Meter::new(), size));
    let measures = |work: Work| [work.statements, work.steps, work.bytes_read, work.rows_written];
    let is_flat = measures(small).into_iter().zip(measures(large)).all(|(small, large)| large <= small + small / 2);
    assert!(small.steps > 0 && is_flat, "{small:?} grew to {large:?}");
}

/// For work that is linear by nature.
fn each_of(count: usize, work: Work) -> Work {
    let each = |total: u64| (total * 100).div_ceil(count as u64);
    Work {
        statements: each(work.statements),
        steps: each(work.steps),
        bytes_read: each(work.bytes_read),
        rows_written: each(work.rows_written),
    }
}

struct Run<'a>(&'a Meter, Value);

fn start(meter: &Meter, params: Value) -> Run<'_> {
    let start = json!({ "job": "job", "takeover": true, "max_retries": 100_000 });
    Run(meter, meter.ask("run.start", merged(start, params))["run_id"].take())
}

fn resume(meter: &Meter) -> Run<'_> {
    start(meter, json!({}))
}

fn as_model(meter: &Meter) -> Run<'_> {
    start(meter, json!({ "style": "continue" }))
}

fn write(number: usize) -> Value {
    json!({ "tool": "send", "args": { "to": number } })
}

impl Run<'_> {
    fn ask(&self, method: &str, params: Value) -> Value {
        self.0.ask(method, merged(json!({ "run_id": self.1 }), params))
    }

    #[track_caller]
    fn begin(&self, call: Value, verdict: &str) -> Value {
        let mut begun = self.ask("call.begin", call);
        assert_eq!(begun["verdict"], verdict, "{begun}");
        begun["idempotency_key"].take()
    }

    #[track_caller]
    fn succeed(&self, call: Value) {
        self.ask("call.finish", json!({ "idempotency_key": self.begin(call, "execute"), "status": "succeeded" }));
    }

    fn resolve(&self, key: Value, action: &str) {
        self.0.ask("call.resolve", json!({ "idempotency_key": key, "action": action, "reason": "checked" }));
    }

    /// With the reads that its summary takes.
    fn end(self, status: &str) {
        self.ask("run.end", json!({ "status": status }));
        ["job.summary", "job.receipts"].into_iter().for_each(|report| _ = self.0.ask(report, json!({ "job": self.1 })));
    }
}

#[test]
fn a_write_that_goes_well_writes_the_same_six_rows_in_a_first_run_and_a_resumed_one() {
    let meter = Meter::new();
    for resumed in 0..2 {
        let run = resume(&meter);
        (0..2 * resumed).for_each(|number| _ = run.begin(write(number), "replay"));
        run.succeed(write(2 * resumed));
        // At its begin and at its finish: the event, the call and the job.
        assert_eq!(meter.work_of(|| run.succeed(write(2 * resumed + 1))).rows_written, 6);
    }
}

#[test]
fn a_write_among_many_calls_in_doubt() {
    for style in ["replay", "continue"] {
        assert_flat(70, |meter, size| {
            let first = start(meter, json!({ "style": style }));
            first.succeed(json!({ "tool": "pay", "args": 1, "effect": "once" }));
            (0..size).for_each(|number| _ = first.begin(write(number), "execute"));
            let run = resume(meter);
            (0..size).for_each(|number| _ = run.begin(write(number), "hold"));
            if style == "continue" {
                run.begin(write(size), "hold");
            }
            run.succeed(write(size));
            meter.work_of(|| {
                run.begin(merged(write(size + 1), json!({ "call_id": "c" })), "execute");
                run.ask("call.finish", json!({ "call_id": "c", "status": "succeeded" }));
            })
        });
    }
}

#[test]
fn a_decision_among_many_calls_in_doubt() {
    assert_flat(30, |meter, size| {
        let first = resume(meter);
        let keys: Vec<_> = (0..size).map(|number| first.begin(write(number), "execute")).collect();
        resume(meter).end("failed");
        each_of(size, meter.work_of(|| keys.into_iter().for_each(|key| first.resolve(key, "rerun"))))
    });
}

#[test]
fn a_warning_of_many_unseen_writes() {
    assert_flat(130, |meter, size| {
        let first = as_model(meter);
        (0..size).for_each(|number| first.succeed(write(number)));
        let run = resume(meter);
        let warn = |number| {
            let message = run.ask("call.begin", write(size + number))["message"].take();
            assert!(message.as_str().unwrap().contains("and at least 95 more"), "{message}");
        };
        meter.work_of(|| (0..2).for_each(warn))
    });
}

#[test]
fn going_ahead_is_heeded_for_all_of_many_writes_and_for_no_other_tools() {
    let meter = Meter::new();
    let (first, other) = (as_model(&meter), |number: usize| json!({ "tool": "other", "args": number }));
    first.succeed(other(0));
    (0..400).for_each(|number| first.succeed(write(number)));
    let run = resume(&meter);
    run.begin(write(400), "hold");
    (400..403).for_each(|number| run.succeed(write(number)));
    run.begin(other(1), "hold");
}

#[test]
fn a_write_among_many_tools_or_programs() {
    let tool = |name: usize, number: usize| json!({ "tool": format!("t{name}"), "args": number });
    let program =
        |name: usize, number: usize| json!({ "tool": "bash", "args": { "command": format!("p{name} {number}") } });
    for (call, style) in
        [(&tool as &dyn Fn(usize, usize) -> Value, "replay"), (&tool, "continue"), (&program, "replay")]
    {
        assert_flat(30, |meter, size| {
            let first = start(meter, json!({ "style": style }));
            (0..size).for_each(|name| first.succeed(call(name, 0)));
            let run = resume(meter);
            run.begin(call(0, 0), "replay");
            run.succeed(call(0, 1));
            meter.work_of(|| {
                run.succeed(call(size, 0));
                run.begin(call(size / 2, 1), "hold");
            })
        });
    }
}

#[test]
fn the_first_new_write_after_many_replays() {
    assert_flat(130, |meter, size| {
        let first = resume(meter);
        (0..size).for_each(|number| first.succeed(write(number)));
        let run = resume(meter);
        (0..size).for_each(|number| _ = run.begin(write(number), "replay"));
        let work = meter.work_of(|| run.succeed(write(size)));
        // What is left to survey is less than a page, whose rest depends on the size.
        assert!(work.steps < 2000, "{work:?}");
        Work { steps: 1, bytes_read: 0, ..work }
    });
}

#[test]
fn a_write_behind_one_that_was_never_asked_for_again() {
    assert_flat(30, |meter, size| {
        let first = resume(meter);
        (0..size).for_each(|number| first.succeed(write(number)));
        let run = resume(meter);
        (1..size).for_each(|number| _ = run.begin(write(number), "replay"));
        let reworded = |number| json!({ "tool": "send", "args": { "to": size + number, "again": true } });
        run.begin(reworded(0), "hold");
        meter.work_of(|| run.begin(reworded(1), "hold"))
    });
}

#[test]
fn a_diverged_begin_among_large_writes_reads_few_and_finds_the_nearest() {
    let insert = |batch: usize, at: u32| {
        let rows: Vec<_> = (0..64).map(|row| json!({ "id": batch * 100 + row, "text": "x".repeat(3000) })).collect();
        json!({ "tool": "insert", "args": { "at": at, "rows": rows } })
    };
    assert_flat(5, |meter, size| {
        let first = resume(meter);
        (0..size).for_each(|batch| first.succeed(insert(batch, 1)));
        let (run, mut held) = (resume(meter), Value::Null);
        let work = meter.work_of(|| held = run.ask("call.begin", insert(size - 1, 2)));
        assert!(held["message"].as_str().unwrap().contains("They differ in: at."), "{}", held["message"]);
        // Each candidate's row is read, up to a bound.
        Work { steps: 1, bytes_read: work.bytes_read, ..Work::default() }
    });
}

#[test]
fn a_write_inside_a_call_among_the_unseen_writes_of_other_calls() {
    assert_flat(30, |meter, size| {
        let inside = |parent: &Value, number| merged(write(number), json!({ "parent": parent }));
        let first = as_model(meter);
        let parent = first.begin(json!({ "tool": "one", "args": 1, "effect": "idempotent" }), "execute");
        (0..size).for_each(|number| first.succeed(inside(&parent, number)));
        let run = resume(meter);
        let parent = run.begin(json!({ "tool": "another", "args": 1 }), "execute");
        run.succeed(inside(&parent, size));
        meter.work_of(|| run.succeed(inside(&parent, size + 1)))
    });
}

#[test]
fn a_write_after_many_outcomes_that_were_delivered_late() {
    assert_flat(30, |meter, size| {
        let run = as_model(meter);
        let call = |number| {
            let finish = json!({ "idempotency_key": run.begin(write(number), "execute"), "status": "succeeded" });
            for delivered in [false, true] {
                run.ask("call.finish", merged(finish.clone(), json!({ "delivered": delivered })));
            }
        };
        (0..size).for_each(call);
        meter.work_of(|| call(size))
    });
}

#[test]
fn a_write_beside_the_siblings_of_its_reply_looks_that_reply_up_once() {
    let meter = Meter::new();
    let first = as_model(&meter);
    let reply = |number: usize| {
        let ticket = first.ask("model.begin", json!({ "name": "m", "request": number }))["ticket"].take();
        first.ask("model.finish", json!({ "ticket": ticket, "reply": number }))["reply_key"].take()
    };
    let key = (0..64).map(reply).collect::<Vec<_>>().remove(0);
    let call = |number| merged(write(number), json!({ "origin": format!("{}/{number}", key.as_str().unwrap()) }));
    (0..50).for_each(|number| first.succeed(call(number)));
    let run = resume(&meter);
    let work = meter.work_of(|| run.begin(call(50), "execute"));
    assert!(work.statements < 2 * 50 + 64 + 30, "{work:?}");
}

#[test]
fn a_call_after_many_decisions_of_same_or_deny() {
    let stamped = |number: usize, at: u32| json!({ "tool": "send", "args": { "to": number, "at": at } });
    assert_flat(20, |meter, size| {
        let first = resume(meter);
        (0..size).for_each(|number| first.succeed(stamped(number, 1)));
        let second = resume(meter);
        for number in 0..size {
            second.resolve(second.begin(stamped(number, 2), "hold"), "same");
            second.begin(stamped(number, 2), "replay");
            let rules = json!([{ "tool": "drop", "approval": true }]);
            second.resolve(second.begin(json!({ "tool": "drop", "args": number, "rules": rules }), "hold"), "deny");
        }
        let run = resume(meter);
        let work = meter.work_of(|| {
            for number in 0..size {
                run.begin(stamped(number, 3), "replay");
                run.succeed(json!({ "tool": "look", "args": 1, "effect": "read" }));
            }
            (size..2 * size).for_each(|number| run.succeed(stamped(number, 3)));
        });
        each_of(size, work)
    });
}

#[test]
fn a_resume_with_many_probes() {
    assert_flat(20, |meter, size| {
        meter.client.add_probe("sent", Arc::new(|_| (ProbeAnswer::Yes, "1".to_owned())));
        let call = |number| merged(write(number), json!({ "rules": [{ "tool": "send", "probe": "sent" }] }));
        let first = resume(meter);
        (0..size).for_each(|number| _ = first.begin(call(number), "execute"));
        let work = meter.work_of(|| {
            let run = resume(meter);
            (0..size).for_each(|number| _ = run.begin(call(number), "replay"));
            (size..2 * size).for_each(|number| run.succeed(call(number)));
        });
        each_of(size, work)
    });
}

#[test]
fn a_turn_after_many_turns_even_if_one_was_abandoned() {
    for (style, abandoned) in [("continue", false), ("continue", true), ("replay", true)] {
        assert_flat(20, |meter, size| {
            let turn = |name: usize| start(meter, json!({ "style": style, "turn": name.to_string() }));
            let whole_turn = |number| {
                let run = turn(number);
                run.succeed(write(number));
                run.end("succeeded");
            };
            if abandoned {
                turn(0).succeed(json!({ "tool": "pay", "args": 1 }));
            }
            (1..size).for_each(whole_turn);
            let work = meter.work_of(|| whole_turn(size));
            turn(size + 1).begin(json!({ "tool": "pay", "args": 2 }), if abandoned { "hold" } else { "execute" });
            work
        });
    }
}

#[test]
fn a_resume_and_its_packet_after_many_runs_take_as_many_statements() {
    assert_flat(15, |meter, size| {
        let first = resume(meter);
        (0..5).for_each(|number| first.succeed(write(number)));
        let whole_run = || {
            let run = resume(meter);
            meter.ask("job.packet", json!({ "job": "job" }));
            (0..5).for_each(|number| _ = run.begin(write(number), "replay"));
            run.end("interrupted");
        };
        (0..size).for_each(|_| whole_run());
        // The summary lists every run, and a call's row has a mark of each.
        Work { steps: 1, bytes_read: 0, ..meter.work_of(whole_run) }
    });
}

#[test]
fn a_small_job_among_many() {
    assert_flat(20, |meter, size| {
        let whole_job = |name: usize| {
            let job = json!({ "job": format!("job-{name}"), "launch": {} });
            start(meter, job.clone()).succeed(write(1));
            let run = start(meter, job);
            meter.ask("job.packet", json!({ "job": format!("job-{name}") }));
            run.begin(write(1), "replay");
            run.succeed(write(2));
            run.end("succeeded");
        };
        (0..size).for_each(whole_job);
        meter.work_of(|| {
            whole_job(size);
            meter.ask("ledger.sweep", json!({}));
            assert_eq!(meter.ask("job.list", json!({ "prefix": "job-0" }))["jobs"][0]["job"], "job-0");
        })
    });
}

#[test]
fn the_packet_of_a_long_job() {
    assert_flat(260, |meter, size| {
        let run = resume(meter);
        run.succeed(json!({ "tool": "look", "args": 1, "effect": "read" }));
        (0..size).for_each(|number| run.succeed(write(number)));
        let work = meter.work_of(|| meter.ask("job.packet", json!({ "job": "job", "max_chars": 400 })));
        // The search for reads has a bound of its own, which the smaller job is below.
        assert!(work.steps < 30_000, "{work:?}");
        Work { steps: 1, ..work }
    });
}
