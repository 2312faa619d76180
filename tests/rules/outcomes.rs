//! The table of outcomes, through JSON-RPC, `ledger exec` and plans.

use serde_json::json;

use crate::none;
use crate::support::Space;
use crate::support::outcomes::{ALL_MEMBERS, Case, cases};

fn set_policy(space: &Space, cases: &[Case]) {
    space.write(
        "ledger.toml",
        cases.iter().map(|case| case.rule(&format!("tool = '{}'", case.tool))).collect::<String>(),
    );
}

fn check_all(space: &Space, cases: &[Case]) {
    let calls = space.calls(None);
    for case in cases {
        case.check(calls.iter().find(|call| call["tool"] == case.tool).unwrap_or_else(|| panic!("{case:?} never ran")));
    }
}

/// The cases that a command can bring about, each with its shell line.
fn commands() -> Vec<(Case, String)> {
    let with_line = |case: Case| {
        let ending = match (case.observed["signal"].as_i64(), case.observed["exit_code"].as_i64()) {
            (Some(signal), _) => format!("kill -{signal} $$"),
            (None, code) => format!("exit {}", code?),
        };
        // From a file, since an echo of the command's own arguments is no sign.
        let line = format!("cat {}.txt >&2; {ending}", case.tool);
        Some((case, line))
    };
    cases(&["signal", "exit_code", "text"]).into_iter().filter_map(with_line).collect()
}

fn write_stderr(space: &Space, case: &Case) {
    space.write(&format!("{}.txt", case.tool), case.observed["text"].as_str().unwrap_or_default());
}

#[test]
fn through_rpc() {
    let (space, cases) = (Space::new(), cases(&ALL_MEMBERS));
    set_policy(&space, &cases);
    let mut run = space.start(none());
    for case in &cases {
        let begun = run.execute(&json!({ "tool": case.tool, "args": {} }));
        let finish = json!({ "idempotency_key": begun["idempotency_key"], "observed": case.observed });
        case.check(&run.in_run("call.finish", finish).unwrap());
    }
    check_all(&space, &cases);
}

#[test]
fn through_exec() {
    let space = Space::new();
    let (mut cases, lines): (Vec<_>, Vec<_>) = commands().into_iter().unzip();
    let mut script = String::new();
    for (case, line) in cases.iter().zip(lines) {
        write_stderr(&space, case);
        script += &format!("ledger exec --tool {} -- sh -c '{line}'\n", case.tool);
    }
    for case in crate::support::outcomes::cases(&["never_started"]) {
        script += &format!("ledger exec --tool {} -- ./no-such-program\n", case.tool);
        cases.push(case);
    }
    set_policy(&space, &cases);
    space.write("job.sh", script);
    space.ledger(&["run", &space.job, "--", "sh", "job.sh"]).exits(127);
    check_all(&space, &cases);
}

#[test]
fn through_a_plan() {
    for (case, line) in commands() {
        let (space, cases) = (Space::new(), [case]);
        set_policy(&space, &cases);
        write_stderr(&space, &cases[0]);
        space.write("plan.json", json!({ "step": [{ "id": cases[0].tool, "run": line }] }).to_string());
        assert_ne!(space.ledger(&["run", &space.job, "--plan", "plan.json"]).code, 0);
        check_all(&space, &cases);
    }
}
