//! A ledger that is deleted or replaced while it is in use.

use serde_json::json;

use crate::support::{Done, Space};

const VANISHED: &str = "deleted, moved or replaced";

/// The first time, the job runs `damage` between its two writes.
fn run_with(space: &Space, damage: &str) -> Done {
    let write = |name| format!("ledger exec -- sh -c 'echo {name} >> log'");
    space.write("job.sh", format!("{}\ntest -e done || {{ touch done; {damage}; }}\n{}", write("mail"), write("pay")));
    space.ledger(&["run", &space.job, "--", "sh", "job.sh"])
}

#[test]
fn a_job_whose_ledger_is_deleted_stops_and_puts_it_back() {
    let space = Space::sqlite();
    run_with(&space, "rm -r .ledger; ledger run inner -- touch inner").exits(1).says(VANISHED).says("has put it back");
    assert_eq!((&*space.read("log"), space.path("inner").exists()), ("mail\n", false));
    space.ledger(&["verify"]).exits(0);
    space.ledger(&["resume", &space.job]).exits(0);
    assert_eq!(space.read("log"), "mail\npay\n");
}

#[test]
fn a_job_whose_ledger_is_replaced_stops_and_saves_a_copy() {
    for damage in ["rm .ledger/runtime_state.db", "rm -r .ledger; env -i \"$(command -v ledger)\" run other -- true"] {
        let space = Space::sqlite();
        let stopped = run_with(&space, damage).exits(1).says(VANISHED);
        assert_eq!(space.read("log"), "mail\n");
        space.sh(stopped.stderr.rsplit_once("to carry on from that: ").unwrap().1).exits(0);
        assert_eq!(space.read("log"), "mail\npay\n");
    }
}

#[test]
fn a_process_refuses_writes_until_its_ledger_is_back() {
    let space = Space::sqlite();
    let pay = json!({ "tool": "pay", "args": {} });
    let mut harness = space.start(json!({}));
    space.sh("mv .ledger aside").exits(0);
    assert_eq!(harness.in_run("call.begin", pay.clone()), Err("vanished".to_owned()));
    space.ledger(&["run", "other", "--", "true"]).exits(0);
    assert_eq!(harness.in_run("call.begin", pay.clone()), Err("vanished".to_owned()));
    space.sh("rm -r .ledger; mv aside .ledger").exits(0);
    harness.succeed(&pay, "paid");
}
