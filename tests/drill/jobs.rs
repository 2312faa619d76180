//! Sound jobs of every shape pass, and none touches the user's ledger.

use std::io::Write;

use serde_json::json;

use crate::{SCRIPT, drill, drill_script, project};

#[test]
fn a_result_that_a_kill_cut_off_reaches_the_next_call() {
    let script = "said=$(ledger exec -- ./act one)\nledger exec -- ./act \"$said\"\nledger exec -- ./act one";
    drill_script(script, "").exits(0).says("Safe at 13 kill points (3 calls, 3 effects)");
}

#[test]
fn a_failure_that_the_script_handles_stays_a_failure() {
    let script = "ledger exec -- sh -c './act tried; exit 3' || ledger exec -- ./act \"fell back $?\"";
    drill_script(script, "").exits(0).says("Safe at 9 kill points");
}

#[test]
fn approvals_are_approved() {
    let script = "ledger exec -- ./act one\nledger exec -- ./act two";
    drill_script(script, "[[rule]]\ntool = 'act'\napproval = true").exits(0).says("Safe at 9 kill points");
}

#[test]
fn nested_calls() {
    let script = "ledger exec --tool order -- sh -c 'ledger exec -- ./act one && ledger exec -- ./act two'";
    drill_script(script, "").exits(0).says("Safe at 13 kill points");
    let own_write = "ledger exec --tool order -- sh -c './act one && ledger exec -- ./act two'";
    drill_script(own_write, "").exits(1).says("REPEATED  one").says("order was killed at a call inside it");
}

#[test]
fn parallel_calls_in_any_order() {
    let script = "for n in 1 2 3; do ledger exec --tool step -- sh -c 'sleep 0.0$(($$ % 9)); ./act $0' $n & done; wait";
    drill_script(script, "").exits(0).says("Safe at 13 kill points");
}

#[test]
fn calls_whose_order_changes_with_each_run() {
    let script = "if [ -e order ]; then rm order; names='a b'; else touch order; names='b a'; fi\n\
                  for name in $names; do ledger exec -- ./act $name; done";
    drill_script(script, "").exits(0).says("Safe at 9 kill points");
}

#[test]
fn a_plan() {
    let space = project("", "");
    let step = |id: &str, needs: &str| format!("[[step]]\nid = '{id}'\nrun = './act {id}'\nneeds = [{needs}]\n");
    space.write("plan.toml", [step("a", ""), step("b", ""), step("c", "'a', 'b'")].concat());
    drill(&space, &[], &["ledger", "run", "job", "--plan", "plan.toml", "-j", "2"]).exits(0).says("Safe at 13 kill");
}

#[test]
fn a_program_that_speaks_plain_http_follows_the_projects_policy() {
    let script = r#"
        post() { curl -fsS --noproxy '*' "$LEDGER_DB/v1/$1" -H "Authorization: Bearer $LEDGER_TOKEN" -d "$2"; }
        member() { sed "s/.*\"$1\":\(\"[^\"]*\"\).*/\1/"; }
        run=$(post run.start '{"job": "invoice"}' | member run_id)
        begun=$(post call.begin '{"run_id": '$run', "tool": "charge", "args": {}}')
        case $(echo "$begun" | member verdict) in
            '"hold"') exit 75;;
            '"execute"') ./act charged
                post call.finish '{"run_id": '$run', "status": "succeeded", "idempotency_key": '$(echo "$begun" | member idempotency_key)'}';;
        esac
        post run.end '{"run_id": '$run', "status": "succeeded"}'"#;
    drill(&project(script, ""), &[], &["sh", "job.sh"]).exits(0).says("Safe at 5 kill points");
    let reckless = project(script, "[[rule]]\ntool = 'charge'\non_interrupt = 'rerun'");
    drill(&reckless, &[], &["sh", "job.sh"]).exits(1).says("REPEATED  charged");
}

/// The program of the next test, which starts this binary again.
#[test]
#[ignore = "a program, which another test runs"]
fn embedded_program() {
    let ledger = tool_ledger::Ledger::builder().home("own-home").db("own.db").open().unwrap();
    let run = ledger.start("embedded").unwrap();
    for name in ["ana", "bo"] {
        let send = |_: &mut tool_ledger::Executing| {
            writeln!(std::fs::File::options().append(true).open("world").unwrap(), "mailed {name}").unwrap();
            Ok(())
        };
        run.call::<()>("mail", &json!({ "to": name }), send).unwrap();
    }
    run.succeed().unwrap();
}

#[test]
fn a_rust_program_that_names_its_own_ledger() {
    let (space, binary) = (project("", ""), std::env::current_exe().unwrap());
    let program = [binary.to_str().unwrap(), "--ignored", "--exact", "jobs::embedded_program"];
    drill(&space, &[], &program).exits(0).says("Safe at 9 kill points");
    assert!(!space.path("own.db").exists() && !space.path("own-home").exists());
}

#[test]
fn the_users_ledger_is_left_as_it_was_however_it_is_named() {
    let mut space = project("ledger --db mine.db exec -- ./act one", "");
    let run = ["ledger", "--db", "mine.db", "run", "job", "--", "sh", "job.sh"];
    space.ledger(&run[1..]).exits(0);
    space.env.push(("LEDGER_DB".into(), "mine.db".into()));
    let files = || space.sh("cat mine.db* | cksum; find .ledger").stdout;
    let before = files();
    space.ledger(&crate::arguments(&[], &run)).exits(0).says("Safe at 5 kill points");
    assert_eq!(files(), before);
}

#[test]
fn a_variable_left_over_from_a_drill_opens_no_ledger() {
    let space = project("", "");
    space.sh("LEDGER_DRILL=gone ledger run job -- ./act one").exits(2).says("no drill is running");
    assert_eq!(space.read("world"), "");
}

#[cfg(target_os = "linux")]
#[test]
fn a_kill_reaches_the_jobs_orphans_and_spares_what_reset_started() {
    let space = project("(setsid sh -c 'sleep 20; ./act orphan' & echo $! >> orphans)\nledger exec -- ./act one", "");
    let reset = ": > world; [ -e server ] || { sleep 100 & echo $! > server; }";
    let options = ["drill", "--reset", reset, "--effects", "kill -0 $(cat server) && cat world", "--sample", "1", "--"];
    let done = space.ledger(&[&options[..], &SCRIPT].concat());
    space.sh("kill $(cat server)").exits(0);
    done.exits(0);
    assert!(space.read("orphans").lines().count() >= 3);
    for pid in space.read("orphans").lines() {
        assert!(!std::path::Path::new("/proc").join(pid).exists(), "{pid} lives");
    }
}

#[test]
fn a_ledger_in_memory_leaves_no_file() {
    let space = project("ledger exec -- ./act one", "");
    space.sh("rmdir .ledger").exits(0);
    let start = r#"{"jsonrpc": "2.0", "id": 1, "method": "run.start", "params": {"job": "a"}}"#;
    space.sh(&format!("echo '{start}' | ledger --db :memory: rpc")).exits(0).says("run_id");
    assert!(!space.path(".ledger").exists());
    space.ledger(&["--db", ":memory:", "run", "job", "--", "sh", "job.sh"]).exits(2).says("the one process");
    assert!(!space.path(":memory:").exists());
}
