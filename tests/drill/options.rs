//! The options, and the jobs that cannot be drilled.

use crate::support::until;
use crate::{SCRIPT, arguments, drill, drill_script, project};

const STEP: &str = "ledger exec -- ./act one";

#[test]
fn nothing_runs_without_both_options() {
    let space = project(STEP, "");
    space.ledger(&["drill", "--reset", "true", "--", "./act", "one"]).exits(2).says("--effects");
    space.ledger(&["drill", "--effects", "true", "--", "./act", "one"]).exits(2).says("--reset");
    drill(&space, &["--db", "mine.db"], &SCRIPT).exits(2).says("takes no --db");
    drill(&space, &["--junit", "no/such/folder.xml"], &SCRIPT).exits(2).says("no/such/folder.xml");
    assert!(!space.path("world").exists());
}

#[test]
fn a_job_that_records_nothing_is_run_once_and_never_killed() {
    let space = project("echo ran >> runs; ./act one", "");
    drill(&space, &[], &SCRIPT).exits(2).says("recorded no call in the drill's scratch ledger");
    assert_eq!(space.read("runs"), "ran\n");
}

#[test]
fn what_would_make_a_drill_meaningless_is_named() {
    drill_script("echo broken >&2; exit 4", "")
        .exits(2)
        .says("with no kill, the job exited with status 4")
        .says("| broken");
    drill_script("ledger exec -- true", "").exits(2).says("--effects printed nothing");
    let random = drill_script("ledger exec -- ./act $$", "").exits(2);
    random.says("two runs with no kill differ").says("in the arguments of act (argv[1])");
    let space = project(STEP, "");
    drill(&space, &[], &["./missing"]).exits(2).says("cannot run ./missing");
    for (reset, fault) in [("true", "two runs with no kill differ"), ("exit 3", "--reset exited with status 3")] {
        space
            .ledger(&[&["drill", "--reset", reset, "--effects", "cat world", "--"][..], &SCRIPT].concat())
            .exits(2)
            .says(fault);
    }
}

#[test]
fn a_resume_that_hangs_or_fails_is_a_fault() {
    let script = |then: &str| format!("if [ -e marker ]; then echo locked; {then}; fi\ntouch marker\n{STEP}");
    let done = drill(&project(&script("sleep 100"), ""), &["--timeout", "4", "--sample", "1"], &SCRIPT).exits(1);
    done.says("STUCK     the resumed job did not end within 4 s");
    drill_script(&script("exit 9"), "").exits(1).says("the resumed job exited with status 9").says("| locked");
}

#[test]
fn a_seed_repeats_its_sample_and_junit_lists_it() {
    let space = project("./act '<a> & \"b\"'\nfor n in 1 2 3; do ledger exec -- ./act $n; done", "");
    let sample = |seed: &str| {
        let done = drill(&space, &["--sample", "3", "--seed", seed, "--junit", "drill.xml"], &SCRIPT).exits(1);
        done.says(&format!("a sample of 13; to repeat it: --sample 3 --seed {seed}"));
        let xml = space.read("drill.xml");
        assert!(xml.contains(r#"tests="3" failures="3""#), "{xml}");
        assert!(xml.contains(r#"<failure type="REPEATED" message="&lt;a&gt; &amp; &quot;b&quot;">"#), "{xml}");
        let names = xml.lines().filter_map(|line| Some(line.split_once("\" time=")?.0.to_owned()));
        names.collect::<Vec<_>>()
    };
    let first = sample("1");
    assert_eq!(first.len(), 3);
    assert_eq!(sample("1"), first);
    assert_ne!(sample("2"), first);
}

#[test]
fn secrets_stay_out_of_the_report() {
    let token = format!("ghp_{}", "a1".repeat(18));
    let done = drill_script(&format!("ledger exec --effect read -- ./act {token}"), "").exits(1).says("REPEATED");
    assert!(!done.stdout.contains(&token), "{done:#?}");
}

#[test]
fn a_stopped_drill_leaves_no_process_and_no_folder() {
    let space = project("echo $$ > pid; exec sleep 100", "");
    space.write("tmp/kept", "");
    let mut command = space.command(&arguments(&[], &SCRIPT));
    let mut running = space.spawn(command.env("TMPDIR", space.path("tmp")));
    until("the job to start", || space.read("pid").ends_with('\n'));
    space.sh(&format!("kill {}", running.0.id())).exits(0);
    assert!(!running.0.wait().unwrap().success());
    space.sh("! kill -0 $(cat pid) && [ \"$(ls tmp)\" = kept ]").exits(0);
}
