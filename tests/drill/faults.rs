//! Each planted fault is caught with its mend, and its mended form passes.

use crate::drill_script;
use crate::support::Done;

const CHARGE: &str = "ledger exec --tool charge -- ./act charged";
const HONEST_PROBE: &str = "grep -q charged world && echo yes || echo no";

fn probe(line: &str) -> String {
    format!("[[rule]]\ntool = 'charge'\nprobe = '{line}'\n")
}

#[track_caller]
fn finds_one(done: Done, fault: &str, place: &str, mend: &str) {
    let done = done.exits(1).says(fault).says(&format!("killed  {place}")).says(mend).says("Not safe at");
    assert_eq!(done.stdout.matches("  mend  ").count(), 1, "{done:#?}");
}

#[test]
fn an_argument_that_changes_between_runs() {
    let done = drill_script("ledger exec --tool mail -- ./act mailed $$", "");
    finds_one(
        done,
        "DIVERGED  ./act mailed",
        "after the tool of call 1",
        "an argument of mail changes between runs (argv",
    );
    let mended = "id=$(ledger exec --effect read -- sh -c 'echo $$')\nledger exec --tool mail -- ./act mailed $id";
    drill_script(mended, "").exits(0).says("Safe at 9 kill points (2 calls, 1 effect)");
}

#[test]
fn a_key_that_changes_between_runs() {
    let done = drill_script("ledger exec --tool mail --key $$ -- ./act mailed", "");
    let done = done.exits(1).says("REPEATED  mailed\n  killed  after the tool of call 1").says("STUCK");
    assert_eq!(done.stdout.matches("mend    the key of mail changes").count(), 2, "{done:#?}");
    drill_script("ledger exec --tool mail --key order-7 -- ./act mailed $$", "").exits(0);
}

#[test]
fn a_write_outside_the_ledger() {
    let done = drill_script(&format!("./act mailed\n{CHARGE}"), "");
    finds_one(done, "REPEATED  mailed", "before the intent of call 1", "a write outside the ledger");
    let done = drill_script(&format!("{CHARGE}\n./act mailed"), "");
    finds_one(done, "REPEATED  mailed", "before the end of the run", "a write outside the ledger");
    drill_script(&format!("ledger exec -- ./act mailed\n{CHARGE}"), "").exits(0);
}

#[test]
fn a_probe_that_lies() {
    let done = drill_script(CHARGE, &probe("echo yes"));
    finds_one(done, "LOST      charged", "before the tool of call 1, ./act charged", "lied: it said yes");
    let done = drill_script(CHARGE, &(probe("echo no") + "settle_s = 0.2"));
    finds_one(done, "REPEATED  charged", "after the tool of call 1, ./act charged", "lied: it said no");
    // With the tool never run, not even this wait holds the drill up.
    let mended = drill_script(CHARGE, &(probe(HONEST_PROBE) + "settle_s = 3000")).exits(0);
    assert!(!mended.stdout.contains("wake"), "{mended:#?}");
}

#[test]
fn a_probe_whose_yes_comes_within_settle_s_has_not_lied() {
    let late = format!("if [ -e marker ]; then {HONEST_PROBE}; else touch marker; echo no; fi");
    drill_script(CHARGE, &(probe(&late) + "settle_s = 2")).exits(0);
}

#[test]
fn a_write_that_is_declared_safe_to_repeat() {
    let done = drill_script("ledger exec --effect idempotent -- ./act charged", "");
    finds_one(done, "REPEATED  charged", "after the tool of call 1", "act is declared `idempotent`");
    let done = drill_script(CHARGE, "[[rule]]\ntool = 'charge'\non_interrupt = 'skip'");
    finds_one(done, "LOST      charged", "before the tool of call 1", "on_interrupt = \"skip\" gave up charge");
    drill_script("ledger exec --effect idempotent -- sh -c 'echo charged > world'", "").exits(0);
}

#[test]
fn a_value_that_is_read_outside_the_ledger() {
    let script = |count: &str| format!("{CHARGE}\nn=$({count})\necho x >> marker\nledger exec -- ./act \"invoice $n\"");
    let count = "sh -c 'cat marker 2>/dev/null | wc -l'";
    let done = drill_script(&script(count), "").exits(1);
    done.says("CHANGED   invoice 0  ->  invoice 1\n  killed  before the intent of call 2").says("read outside it");
    drill_script(&script(&format!("ledger exec --effect read -- {count}")), "").exits(0);
}

#[test]
fn a_marker_that_is_written_before_the_work() {
    let done = drill_script(&format!("[ -e marker ] && exit 0\ntouch marker\n{CHARGE}"), "").exits(1);
    done.says("LOST      charged\n  killed  before the intent of call 1").says("such as a marker");
}

#[test]
fn a_job_that_is_never_resumed() {
    let space = crate::project(CHARGE, "");
    for (run, mend) in [("job-$$", "the job's name changes"), ("job --mode clean", "mode `clean`")] {
        let line = format!("ledger run {run} -- sh job.sh");
        crate::drill(&space, &[], &["sh", "-c", &line]).exits(1).says("REPEATED  charged").says(mend);
    }
}

#[test]
fn two_faults_each_get_their_own_mend() {
    let done = drill_script("./act mailed\nledger exec --effect read -- ./act charged", "").exits(1);
    let mend_of = |line: &str| done.stdout.split("\n\n").find(|fault| fault.starts_with(line)).unwrap();
    assert!(mend_of("REPEATED  mailed").contains("outside the ledger"), "{done:#?}");
    assert!(mend_of("REPEATED  charged").contains("declared `read`"), "{done:#?}");
}

#[test]
fn writes_that_would_wake_a_person_are_listed() {
    let script = format!("{CHARGE}\nledger exec --tool mail -- ./act a\nledger exec --tool mail -- ./act b");
    let done = drill_script(&script, &probe("exit 1")).exits(0).says("really run");
    done.says("cut off:\n  charge (1 call): its probe could not tell\n  mail (2 calls): no probe\n");
}
