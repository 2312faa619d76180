//! Scripts that are edited, rebuilt and run by hand.

use crate::support::{Done, Space};

/// Runs the steps, then fails, so that the next attempt is a resume.
fn attempt(space: &Space, steps: &str) -> Done {
    space.write("job.sh", format!("set -e\n{steps}\nexit 9\n"));
    space.ledger(&["run", &space.job, "--", "sh", "job.sh"])
}

#[test]
fn a_row_that_was_removed_from_a_list_takes_the_one_command_that_its_hold_prints() {
    let space = Space::new();
    let import = |rows: &str| format!("for row in {rows}; do ledger exec -- sh -c \"echo $row >> log\"; done");
    attempt(&space, &import("a b c")).exits(9);
    let held = attempt(&space, &import("a c d e f")).exits(75);
    let gone = held.stderr.lines().find_map(|line| line.trim().strip_prefix("That one is gone:")).unwrap();
    space.sh(&format!("LEDGER_RUN_ID=x {gone}")).exits(1).says("forbidden");
    space.sh(gone).exits(0).says("no longer held");
    attempt(&space, &import("a c d e f")).exits(9);
    assert_eq!(space.read("log"), "a\nb\nc\nd\ne\nf\n");
    space.ledger(&["summary", &space.job]).says("no longer holds up new writes");
}

#[test]
fn shell_lines_are_compared_if_they_share_a_program_that_acts() {
    for (options, new, code) in [
        ("", "touch other", 9),
        ("", "cd . && mkdir d", 9),
        ("", "cp job.sh b", 75),
        ("", "mkdir d && env cp job.sh b", 75),
        ("", "$COPY job.sh b", 75),
        ("--tool publish", "touch other", 75),
    ] {
        let space = Space::new();
        attempt(&space, &format!("ledger exec {options} -- sh -c 'cd . && cp job.sh a'")).exits(9);
        attempt(&space, &format!("ledger exec {options} -- sh -c '{new}'")).exits(code);
    }
}

#[test]
fn always_runs_on_each_resume_and_is_neither_progress_nor_a_fallback() {
    let space = Space::new();
    let steps =
        "ledger exec --always -- sh -c 'echo built >> log'\nledger exec -- sh -c 'test -e go && echo sent >> log'";
    // A crash leaves no retry due, so the second run replays the failure after it has built.
    attempt(&space, &format!("{steps} || kill -9 $PPID")).exits(137);
    space.write("go", "");
    attempt(&space, steps).exits(1);
    attempt(&space, steps).exits(9);
    assert_eq!(space.read("log"), "built\nbuilt\nbuilt\nsent\n");
    let resume = || space.ledger(&["resume", &space.job, "--max-retries", "2"]).code;
    assert!((0..4).map(|_| resume()).any(|code| code == 75));
}

#[test]
fn always_repeats_a_write_but_no_once_call() {
    let space = Space::new();
    for word in ["a", "a", "b"] {
        attempt(&space, &format!("ledger exec --always --effect write -- sh -c 'echo {word} >> log'")).exits(9);
    }
    space.write("ledger.toml", "[[rule]]\ntool = 'touch'\neffect = 'once'");
    attempt(&space, "ledger exec --always -- touch paid").says("is `once`");
    attempt(&space, "ledger exec --always --key k -- touch paid").says("cannot be used with");
    assert!(space.read("log") == "a\na\nb\n" && !space.path("paid").exists());
}

#[test]
fn a_resume_names_each_changed_file_of_its_replayed_lines_once() {
    let space = Space::new();
    let files = ["put.sh", "my rows", "settings", "same"];
    files.iter().for_each(|name| space.write(name, "echo $1 >> log"));
    space.write("log", "");
    let steps = "for row in 1 2 3 4 5 6; do ledger exec -- sh put.sh $row log; done
                 ledger exec -- sh -c 'cat <\"my rows\" same >> log; true --config=settings'";
    attempt(&space, steps).exits(9);
    assert!(!attempt(&space, steps).exits(9).stderr.contains("changed"));
    files.iter().for_each(|&name| space.write(name, if name == "same" { "echo $1 >> log" } else { "edited" }));
    let stderr = attempt(&space, steps).exits(9).stderr;
    let named = stderr.lines().filter_map(|line| line.split_once("although ")?.1.split_once(" changed since"));
    assert_eq!(Vec::from_iter(named.map(|(files, _)| files)), ["put.sh", "my rows, settings"]);
}

#[test]
fn many_replays_in_a_row_are_counted_in_one_line() {
    let space = Space::new();
    let rows = |word| format!("for row in $(seq 20); do ledger exec -- echo {word} $row; done");
    let steps = format!("{}\nledger exec --always -- true\n{}", rows("a"), rows("b"));
    let first = attempt(&space, &steps).exits(9);
    let second = attempt(&space, &steps).exits(9).says("34 more steps replayed");
    assert_eq!((second.stderr.matches("replay: ").count(), second.stdout), (6, first.stdout));
}

#[test]
fn a_model_is_told_of_every_replay() {
    let space = Space::new();
    space.write("job.sh", "for row in $(seq 6); do ledger exec --effect once -- touch $row; done; exit 9");
    let run = || space.ledger(&["run", &space.job, "--style", "continue", "--", "sh", "job.sh"]).exits(9);
    assert_eq!([run(), run()].map(|done| done.stderr.matches("replay: ").count()), [0, 6]);
}

#[test]
fn ledger_off_runs_a_script_unrecorded_but_only_outside_a_run() {
    let space = Space::sqlite();
    let steps = "echo in | ledger exec --effect once --output log -- tee -a log; ledger checkpoint save 1";
    let by_hand = space.sh(&format!("export LEDGER_OFF=1; set -e; {steps}; {steps}; ledger exec -- sh -c 'exit 7'"));
    assert_eq!((by_hand.code, &*by_hand.stdout, &*by_hand.stderr), (7, "in\nin\n", ""));
    space.sh("LEDGER_OFF=1 ledger exec -- ./absent").exits(127).says("cannot run ./absent");
    space.sh("LEDGER_OFF=0 ledger exec -- true").exits(2).says("LEDGER_OFF=1");
    assert!(!space.db().exists());
    (0..2).for_each(|_| _ = attempt(&space, &format!("export LEDGER_OFF=1; {steps}")).exits(9));
    assert_eq!(space.read("log"), "in\nin\nin\n");
}
