use serde_json::{Value, json};

use crate::support::{Done, Space, until};

fn run(space: &Space, steps: Value, flags: &[&str]) -> Done {
    space.write("plan.json", json!({ "step": steps }).to_string());
    space.ledger(&[&["run", &space.job, "--plan", "plan.json", "--if-done", "skip"], flags].concat())
}

#[test]
fn a_plan_killed_in_any_step_repeats_no_write_and_finishes() {
    let steps =
        [("a", "write", "[]"), ("b", "idempotent", "['a']"), ("c", "once", "['a']"), ("d", "write", "['b', 'c']")];
    for (victim, effect, _) in steps {
        let space = Space::new();
        let step = |(id, effect, needs)| {
            let line = format!(
                "echo {id} >> log; if test -e kill-{id}; then rm kill-{id}; touch ready; sleep 99; fi; echo from {id}"
            );
            format!("[[step]]\nid = '{id}'\neffect = '{effect}'\nneeds = {needs}\nrun = '{line}'\n")
        };
        space.write("plan.toml", format!("\u{feff}{}", steps.map(step).concat().replace('\n', "\r\n")));
        space.write(&format!("kill-{victim}"), "");
        let mut job = space.background(&["run", &space.job, "--plan", "plan.toml"]);
        until("the step", || space.path("ready").exists());
        job.kill();
        if effect != "idempotent" {
            space.ledger(&["resume", &space.job]).exits(75);
            let key = space.calls(Some("in_doubt"))[0]["idempotency_key"].take();
            space
                .ledger(&["resolve", key.as_str().unwrap(), "adopt", "--stdout", "x", "--reason", "in the log"])
                .exits(0);
        }
        space.ledger(&["resume", &space.job]).exits(0);
        assert_eq!(space.read("log").replace('\n', ""), if victim == "b" { "abbcd" } else { "abcd" });
    }
}

#[test]
fn a_change_flows_downstream_and_stops_at_a_write() {
    let space = Space::new();
    let steps = json!([
        { "id": "build", "effect": "idempotent", "inputs": ["src"], "outputs": ["app"], "run": "echo build >> log; cat src/* > app" },
        { "id": "sum", "effect": "idempotent", "needs": ["build"], "run": "echo sum >> log; cat app" },
        { "id": "ship", "needs": ["sum"], "run": "cat $LEDGER_OUTPUTS/sum >> log" },
    ]);
    space.write("src/a", "v1\n");
    run(&space, steps.clone(), &[]).exits(0);
    run(&space, steps.clone(), &[]).exits(0);
    assert_eq!(space.read("log"), "build\nsum\nv1\n");
    space.write("src/a", "v2\n");
    run(&space, steps.clone(), &[]).exits(75).says("They differ in: needs.sum");
    space.write("src/a", "v1\n");
    run(&space, steps, &[]).exits(0);
    assert_eq!(
        (space.read("log"), space.read("app")),
        ("build\nsum\nv1\nbuild\nsum\nbuild\nsum\n".into(), "v1\n".into())
    );
}

#[test]
fn a_resume_runs_only_what_failed_and_takes_the_same_branch() {
    let space = Space::new();
    let steps = json!([
        { "id": "name", "run": "echo name >> log; echo ana" },
        { "id": "extra", "when": "test -e go", "run": "echo extra >> log" },
        { "id": "after-extra", "needs": ["extra"], "run": "echo after >> log" },
        { "id": "greet", "needs": ["name"], "run": "test -e go || exit 7; cat $LEDGER_OUTPUTS/name >> log" },
    ]);
    run(&space, steps, &[]).exits(7).says("step greet exited with status 7");
    space.write("go", "");
    space.ledger(&["resume", &space.job]).exits(0);
    assert_eq!(space.read("log"), "name\nana\n");
}

#[test]
fn steps_run_side_by_side_and_one_can_wait_for_approval() {
    let space = Space::new();
    let meet = |me: &str, other: &str| json!({ "id": me, "run": format!("touch {me}; timeout 50 sh -c 'until test -e {other}; do sleep 0.01; done'") });
    let steps = json!([meet("a", "b"), meet("b", "a"), { "id": "pay", "needs": ["a", "b"], "approval": true, "run": "touch paid" }]);
    let held = run(&space, steps, &["-j", "2"]).exits(75);
    assert!(!space.path("paid").exists());
    space.sh(held.stderr.lines().find_map(|line| line.trim().strip_prefix("To allow it:")).unwrap()).exits(0);
    space.ledger(&["resume", &space.job]).exits(0);
    assert!(space.path("paid").exists());
}

#[test]
fn a_faulty_plan_is_refused_by_its_cause_before_anything_runs() {
    let space = Space::new();
    let step = |id: &str, more: Value| crate::support::merged(json!({ "id": id, "run": "touch ran" }), more);
    for (faulty, cause) in [
        (vec![step("a", json!({ "needs": ["b"] })), step("b", json!({ "needs": ["a"] }))], "graph failure: a cycle"),
        (vec![step("a", json!({ "needs": ["a"] }))], "graph failure: a cycle"),
        (vec![step("a", json!({ "needs": ["z"] }))], "needs `z`"),
        (vec![step("fine", json!({}))], "duplicate id"),
        (vec![step("../a", json!({}))], "the id `../a`"),
        (vec![step("a", json!({ "outputs": ["x/../../y"] }))], "inside the workspace"),
        (vec![step("a", json!({ "need": [] }))], "unknown field `need`"),
    ] {
        run(&space, [vec![step("fine", json!({}))], faulty].concat().into(), &[]).exits(2).says(cause);
    }
    assert!(!space.path("ran").exists());
    space.ledger(&["status", &space.job]).exits(1).says("not_found");
}
