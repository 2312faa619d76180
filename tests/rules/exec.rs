use rustix::process::Signal;

use crate::support::{Done, Space, Spawned, actions, until};

fn run(space: &Space, script: &str) -> Done {
    space.write("job.sh", script);
    space.ledger(&["run", &space.job, "--if-done", "skip", "--", "sh", "job.sh"])
}

fn spawn(space: &Space, script: &str) -> Spawned {
    space.write("job.sh", script);
    space.background(&["run", &space.job, "--", "sh", "job.sh"])
}

#[test]
fn a_read_cut_off_by_two_ctrl_cs_is_run_again_and_the_write_after_it_once() {
    let space = Space::new();
    std::process::Command::new("mkfifo").arg(space.path("gate")).status().unwrap();
    let mut job =
        spawn(&space, "set -e\nledger exec -- cat gate\nledger exec -- sh -c 'echo x >> log'\nledger exec -- ls");
    until("the read", || !space.calls(Some("running")).is_empty());
    [Signal::INT; 2].into_iter().for_each(|signal| job.signal_group(signal));
    assert_eq!(job.wait(), 130);
    assert_eq!(space.json(&["checkpoint", "list", &space.job])["checkpoints"].as_array().unwrap().len(), 1);
    std::fs::remove_file(space.path("gate")).unwrap();
    space.write("gate", "open");
    space.ledger(&["resume", &space.job]).exits(0).says("open");
    assert_eq!(space.read("log"), "x\n");
    let run_id = space.json(&["status", &space.job])["runs"][1]["run_id"].take();
    for report in ["resume_packet", "job_completion"] {
        assert!(
            space.report(report, run_id.as_str().unwrap(), "md").contains("stopped before its end, re-run"),
            "{report}"
        );
    }
    space.ledger(&["resume", &space.job]).exits(0).says("nothing was started");
}

#[test]
fn the_command_that_a_hold_prints_settles_it() {
    let space = Space::new();
    let mut job = spawn(
        &space,
        "echo started >> starts\nledger exec -- sh -c 'echo x >> log; sleep 99'\nledger exec -- touch after",
    );
    until("the write", || space.read("log") == "x\n");
    job.kill();
    let held = space.ledger(&["resume", &space.job]).exits(75);
    assert_eq!(space.read("starts"), "started\n");
    let adopt = held.stderr.lines().find_map(|line| line.trim().strip_prefix("It happened:")).unwrap();
    space.sh(&adopt.replace("--stdout ''", "")).exits(2).says("--stdout");
    space.sh(adopt).exits(0);
    space.ledger(&["resume", &space.job]).exits(0);
    assert!(space.read("log") == "x\n" && space.path("after").exists());
}

#[test]
fn a_command_whose_wrapper_was_killed_is_waited_for_and_then_held() {
    let space = Space::new();
    let mut job = spawn(
        &space,
        "echo $$ > shell\nledger exec -- sh -c 'echo $PPID > wrapper; until test -e go; do sleep 0.02; done; echo x >> log'",
    );
    until("the command", || space.read("wrapper").ends_with('\n'));
    job.signal(Signal::KILL);
    job.wait();
    space.sh("kill -9 $(cat shell wrapper)").exits(0);
    let mut resumed = space.background(&["resume", &space.job]);
    until("the wait", || actions(&space.json(&["status", &space.job])) == ["sh:wait"]);
    space.write("go", "");
    assert_eq!((resumed.wait(), space.read("log")), (75, "x\n".to_owned()));
    assert_eq!(actions(&space.json(&["status", &space.job])), ["sh:wait", "sh:hold"]);
}

#[test]
fn a_signal_for_the_run_alone_reaches_the_command_which_is_then_in_doubt() {
    let space = Space::new();
    let mut job = spawn(
        &space,
        "ledger exec -- sh -c 'trap \"echo TERM > got; exit 0\" TERM; touch ready; while :; do sleep 0.02; done'",
    );
    until("the command", || space.path("ready").exists());
    job.signal(Signal::TERM);
    assert_eq!(job.wait(), 143);
    until("the command to be in doubt", || space.calls(Some("in_doubt")).len() == 1);
    assert_eq!(space.read("got"), "TERM\n");
}

#[test]
fn both_streams_and_the_exit_code_replay_exactly() {
    let space = Space::new();
    let step = "ledger exec -- sh -c 'head -c 2200000 /dev/urandom; printf \"\\377\" >&2; printf end; exit 3' > out 2> err; echo $? > code\n\
                ledger exec -- touch handled";
    run(&space, step).exits(0);
    let first = std::fs::read(space.path("out")).unwrap();
    run(&space, step).exits(0);
    let notice_and_error = std::fs::read(space.path("err")).unwrap();
    assert_eq!((first.len(), space.read("code")), (2_200_003, "3\n".to_owned()));
    assert!(std::fs::read(space.path("out")).unwrap() == first);
    assert!(notice_and_error.starts_with(b"ledger: ") && notice_and_error.ends_with(b"\n\xff"));
}

#[test]
fn other_input_never_gets_the_old_receipt() {
    for feed in ["cat in |", "< in"] {
        for (before, after) in [
            ("a".to_owned(), "b".to_owned()),
            ("a".into(), "ab".into()),
            (String::new(), "a".into()),
            ("x".repeat(300_000), "x".repeat(299_999) + "y"),
        ] {
            let space = Space::new();
            let step = format!("{feed} ledger exec -- sh -c 'cat >> log'");
            space.write("in", &before);
            run(&space, &step).exits(0);
            run(&space, &step).exits(0).says("replay");
            space.write("in", &after);
            run(&space, &step).exits(75).says("They differ in: stdin");
            let key = space.calls(Some("awaiting_approval"))[0]["idempotency_key"].take();
            space.ledger(&["resolve", key.as_str().unwrap(), "approve", "--reason", "new"]).exits(0);
            run(&space, &step).exits(0);
            assert!(space.read("log") == before + &after, "{feed} {after:.9}");
        }
    }
}

#[test]
fn once_commands_that_differ_only_in_their_input_each_run_and_replay_in_any_order() {
    let space = Space::new();
    let mail = |names: &str| format!("for n in {names}; do echo $n | ledger exec --effect once -- tee -a log; done");
    assert_eq!(run(&space, &mail("a bb a c")).exits(0).stdout, "a\nbb\na\nc\n");
    assert_eq!(run(&space, &mail("c a bb")).exits(0).stdout, "c\na\nbb\n");
    assert_eq!(space.read("log"), "a\nbb\nc\n");
}

#[test]
fn a_command_takes_from_a_loop_only_the_lines_that_it_reads() {
    for (before, after) in [("cat list |", ""), ("", "< list")] {
        let space = Space::new();
        space.write("list", "a\nA\nb\nB\n");
        let body = "ledger exec -- sh -c \"echo $x >> log\"; ledger exec -- sh -c 'read y; echo $y'";
        for _ in 0..2 {
            assert_eq!(
                run(&space, &format!("{before} while read x; do {body}; done {after}")).exits(0).stdout,
                "A\nB\n"
            );
        }
        assert_eq!(space.read("log"), "a\nb\n");
    }
}

#[test]
fn adopting_a_command_in_a_loop_leaves_the_loop_its_lines() {
    let space = Space::new();
    space.write("list", "a\nb\nc\n");
    let mut job = spawn(
        &space,
        "cat list | while read x; do ledger exec -- sh -c \"echo $x >> log; test $x != a || sleep 99\"; done",
    );
    until("the first write", || space.read("log") == "a\n");
    job.kill();
    until("the write to be in doubt", || space.calls(Some("in_doubt")).len() == 1);
    let key = space.calls(None)[0]["idempotency_key"].take();
    space.ledger(&["resolve", key.as_str().unwrap(), "adopt", "--stdout", "", "--reason", "seen"]).exits(0);
    space.ledger(&["resume", &space.job]).exits(0);
    assert_eq!(space.read("log"), "a\nb\nc\n");
}

#[test]
fn a_background_child_neither_hangs_the_step_nor_dies_of_printing() {
    let space = Space::new();
    let child = "until test -e go; do sleep 0.02; done; echo late; touch survived";
    assert_eq!(run(&space, &format!("ledger exec -- sh -c '({child}) & echo early'")).exits(0).stdout, "early\n");
    space.write("go", "");
    until("the child", || space.path("survived").exists());
}

#[test]
fn a_closed_pipe_ends_the_command_as_it_would_without_the_ledger() {
    let space = Space::new();
    assert_eq!(run(&space, "ledger exec --effect read -- yes | head -n 1").exits(0).stdout, "y\n");
}

#[test]
fn a_once_command_that_fails_is_in_doubt_unless_it_never_started() {
    let space = Space::new();
    run(&space, "ledger exec --effect once -- ./absent").exits(127).says("cannot run ./absent");
    run(&space, "ledger exec --effect once -- sh -c 'exit 3' || true").exits(75).says("ledger resolve");
    assert_eq!((space.calls(Some("failed")).len(), space.calls(Some("in_doubt")).len()), (1, 1));
}

#[test]
fn the_scratch_folder_and_start_time_stay_the_same_across_resumes() {
    let space = Space::new();
    let step = "cd /; ledger exec -- sh -c \"echo $LEDGER_STARTED_AT >> $LEDGER_TMP/f\"; wc -l < $LEDGER_TMP/f; test -f \"$LEDGER_PACKET\"";
    assert_eq!(run(&space, step).exits(1).stdout.trim(), "1");
    assert_eq!(run(&space, step).exits(0).stdout.trim(), "1");
}

#[test]
fn a_key_alone_is_a_commands_identity() {
    let space = Space::new();
    assert_eq!(
        run(&space, "ledger exec --key k -- echo one; echo x | ledger exec --key k -- cat").exits(0).stdout,
        "one\none\n"
    );
}

#[test]
fn a_step_that_cannot_be_recorded_stops_the_steps_after_it() {
    let space = Space::new();
    run(&space, "ledger exec --input absent -- touch a\nledger exec -- touch b").exits(75).says("absent");
    assert!(!space.path("a").exists() && !space.path("b").exists());
    space.ledger(&["exec", "--", "touch", "c"]).exits(2).says("ledger run");
}

#[test]
fn in_style_continue_a_hold_stops_the_run_but_a_warning_does_not() {
    let space = Space::new();
    let run = |script: &str| {
        space.write("job.sh", script);
        space.ledger(&["run", &space.job, "--style", "continue", "--", "sh", "job.sh"])
    };
    let cut_off = "ledger exec -- sh -c 'exit 124'";
    run(cut_off).exits(124);
    run(&format!(
        "for try in 1 2; do ledger exec -- sh -c 'echo x >> log'; done; {cut_off}; ledger exec -- touch after"
    ))
    .exits(75);
    assert!(space.read("log") == "x\n" && !space.path("after").exists());
}

#[test]
fn a_job_cannot_approve_its_own_call() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ncommand = 'touch *'\napproval = true");
    run(&space, "ledger exec -- touch a").exits(75);
    let approve = format!("ledger resolve {} approve --reason fine", space.calls(None)[0]["idempotency_key"]);
    space.sh(&format!("LEDGER_RUN_ID=x {approve}")).exits(1).says("service's tokens");
    space.sh(&approve).exits(0);
    space.ledger(&["resume", &space.job]).exits(0);
    assert!(space.path("a").exists());
}

#[test]
fn a_changed_config_file_is_refused_by_name() {
    let space = Space::new();
    space.write("my settings.toml", "a");
    space.ledger(&["run", &space.job, "--config", "my settings.toml", "--", "false"]).exits(1);
    space.write("my settings.toml", "b");
    space.ledger(&["resume", &space.job]).exits(75).says("config_mismatch").says("my settings.toml");
}

#[test]
fn a_once_command_that_was_last_in_a_loop_does_not_run_again_in_another_place() {
    let space = Space::new();
    let script =
        "set -e; while read -r name; do ledger exec --effect once -- sh -c \"echo $name >> sent\"; done < list";
    space.write("list", "a\nb\n");
    run(&space, script).exits(0);
    space.write("list", "b\na\nc\n");
    run(&space, script).exits(75).says("stdin");
    let held = space.calls(Some("awaiting_approval")).remove(0);
    space.ledger(&["resolve", held["idempotency_key"].as_str().unwrap(), "same", "--reason", "moved"]).exits(0);
    run(&space, script).exits(0);
    assert_eq!(space.read("sent"), "a\nb\nc\n");
}

#[test]
fn a_decision_about_one_input_says_nothing_of_a_later_command_with_another() {
    for (action, effect) in [("same", "once"), ("deny", "write")] {
        let space = Space::new();
        let send = |text: &str| format!("echo {text} | ledger exec --effect {effect} -- tee -a sent\n");
        run(&space, &send("hello 1")).exits(0);
        run(&space, &send("hello 2")).exits(75);
        let held = space.calls(Some("awaiting_approval")).remove(0);
        space.ledger(&["resolve", held["idempotency_key"].as_str().unwrap(), action, "--reason", "seen"]).exits(0);
        let first = if action == "same" { send("hello 2") } else { send("hello 1") + &send("hello 2") };
        run(&space, &(first + &send("second"))).exits(0);
        assert_eq!(space.read("sent"), "hello 1\nsecond\n", "{action}");
    }
}

#[test]
fn a_read_that_head_cut_short_replays_what_it_had_printed() {
    let space = Space::new();
    space.write("big", "7\n".repeat(2_000_000));
    for _ in 0..2 {
        assert_eq!(run(&space, "ledger exec -- cat big | head -1").exits(0).stdout, "7\n");
    }
}

#[test]
fn an_input_folder_counts_through_its_links_even_if_they_form_a_loop() {
    let space = Space::new();
    space
        .sh("mkdir src real; ln -s ../real src/lib; ln -s .. real/up; ln -s ../src real/back; ln -s none src/gone")
        .exits(0);
    for text in ["1", "2"] {
        space.write("real/f", text);
        assert_eq!(run(&space, "ledger exec --effect idempotent --input src -- cat src/lib/f").exits(0).stdout, text);
    }
}

#[test]
fn what_a_later_step_changes_inside_an_output_folder_is_not_drift() {
    let space = Space::new();
    let script = "ledger exec --output d -- sh -c 'mkdir d; echo 1 > d/f'; ledger exec -- sh -c 'echo 2 >> d/f'";
    (0..2).for_each(|_| _ = run(&space, script).exits(0));
    assert_eq!(space.read("d/f"), "1\n2\n");
}
