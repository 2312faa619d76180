//! The environment variables that are part of a command's identity.

use crate::support::{Done, Space};

/// A job that makes the call, then fails until it is run with `GO` set.
fn job(call: &str) -> Space {
    let space = Space::new();
    space.write("job.sh", format!("set -e\n{call}\ntest -n \"$GO\""));
    space
}

fn run(space: &Space, variables: &str) -> Done {
    space.sh(&format!("{variables} ledger run {} -- sh job.sh", space.job))
}

#[test]
fn a_write_whose_variable_has_changed_is_held() {
    for (call, field) in [
        ("ledger exec -- sh -c 'echo $TARGET >> log'", "variables.TARGET"),
        ("ledger exec -- timeout 60 bash -euc 'echo \"${TARGET:-none}\" >> log'", "variables.TARGET"),
        ("ledger exec --env TARGET -- sh -c 'printenv TARGET >> log'", "env.TARGET"),
    ] {
        let space = job(call);
        run(&space, "TARGET=staging").exits(1);
        run(&space, "TARGET=staging").exits(1).says("replay");
        run(&space, "GO=1").exits(75).says(field);
        assert_eq!(space.read("log"), "staging\n");
    }
}

#[test]
fn a_once_command_runs_once_for_each_value() {
    let space = job("for TO in ana bo ana; do export TO; ledger exec --effect once -- sh -c 'echo $TO >> log'; done");
    run(&space, "").exits(1);
    run(&space, "GO=1").exits(0);
    assert_eq!(space.read("log"), "ana\nbo\n");
}

#[test]
fn other_variables_do_not_make_a_call_new() {
    let space = job(
        "export SCRATCH=$LEDGER_TMP/x
         ledger exec -- sh -c 'OWN=1; : $API_TOKEN $DB_PASS $LEDGER_RUN_ID $OLDPWD $OWN $SCRATCH $BUILD; echo x >> log'",
    );
    space.write("ledger.toml", "[[rule]]\ntool = 'sh'\nignore_fields = ['variables.BUILD']");
    run(&space, "API_TOKEN=1 DB_PASS=1 OLDPWD=/ OWN=1 UNNAMED=1 BUILD=1").exits(1);
    run(&space, "API_TOKEN=2 DB_PASS=2 OLDPWD=/tmp OWN=2 UNNAMED=2 BUILD=2 GO=1").exits(0);
    assert_eq!(space.read("log"), "x\n");
}

#[test]
fn no_value_is_stored() {
    let space = job("ledger exec --env API_TOKEN -- sh -c 'test -n \"$DSN\"'");
    run(&space, "API_TOKEN=hunter2 DSN=hunter2 GO=1").exits(0);
    let args = space.json(&["query", "--job", &space.job])["calls"][0]["args"].take();
    assert!(args["variables"]["DSN"].is_string() && !args.to_string().contains("hunter2"), "{args}");
    space.sh("grep -rqa hunter2 .ledger").exits(1);
    let refused = run(&job("ledger exec --env A=hunter2 -- true"), "").says("--env takes the name of a variable");
    assert!(!refused.stderr.contains("hunter2"));
}

#[test]
fn a_plans_step_is_known_by_its_variables() {
    for step in ["run = 'echo $TARGET >> log'", "run = 'printenv TARGET >> log'\nenv = ['TARGET']"] {
        let space = Space::new();
        space.write("plan.toml", format!("[[step]]\nid = 'deploy'\n{step}"));
        let run =
            |target| space.sh(&format!("TARGET={target} ledger run {} --if-done skip --plan plan.toml", space.job));
        run("staging").exits(0);
        run("staging").exits(0);
        run("prod").exits(75).says("TARGET");
        assert_eq!(space.read("log"), "staging\n");
    }
}

/// The first release recorded this script with `PEOPLE="ana bo"`, up to its last line.
#[test]
fn commands_of_format_1_replay_without_their_variables() {
    let space = Space::sqlite();
    space.write(
        "job.sh",
        r#"set -e
           for TO in $PEOPLE; do
               export TO
               ledger exec -- sh -c 'echo "$TO" | tee -a log'
           done
           TO=bo ledger exec --effect once -- sh -c 'echo "$TO once" >> log'
           test -e go"#,
    );
    let bundle = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/variables.bundle.jsonl");
    space.ledger(&["import", bundle]).exits(0);
    let resume = |people| space.sh(&format!("PEOPLE='{people}' ledger resume mail"));
    assert_eq!((&*resume("ana bo").exits(1).stdout, &*space.read("log")), ("ana\nbo\n", ""));
    // Each stands for one command, so a third is new.
    resume("ana bo cy").exits(75).says("variables");
}
