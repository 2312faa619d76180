use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Done, Space, until};
use crate::{none, with_effect};

/// Runs the steps, then fails unless the file `go` exists.
fn attempt(space: &Space, steps: &str, flags: &[&str]) -> Done {
    space.write("job.sh", format!("set -e\n{steps}\ntest -e go\n"));
    space.ledger(&[&["run", &space.job], flags, &["--", "sh", "job.sh"]].concat())
}

const BUILD: &str =
    "ledger exec --output out/app -- sh -c 'mkdir -p out; head -c 2500000 /dev/urandom > out/app; chmod 750 out/app'";

#[test]
fn a_deleted_output_is_restored_before_anything_runs() {
    let space = Space::new();
    attempt(&space, BUILD, &[]).exits(1);
    let built = std::fs::read(space.path("out/app")).unwrap();
    std::fs::remove_dir_all(space.path("out")).unwrap();
    space.write("go", "");
    attempt(&space, &format!("test -x out/app\n{BUILD}"), &[])
        .exits(0)
        .says("restored the missing output file out/app");
    assert_eq!(std::fs::read(space.path("out/app")).unwrap(), built);
    assert_eq!(space.path("out/app").metadata().unwrap().permissions().mode() & 0o777, 0o750);
}

#[test]
fn an_output_changed_from_outside_is_refused_by_name_and_never_overwritten() {
    let space = Space::new();
    attempt(&space, BUILD, &[]).exits(1);
    space.write("out/app", "edited");
    space.write("go", "");
    attempt(&space, BUILD, &[]).exits(75).says("inconsistent").says("out/app");
    attempt(&space, BUILD, &["--force"]).exits(0);
    assert_eq!(space.read("out/app"), "edited");
}

#[test]
fn what_a_later_call_did_to_an_output_is_not_drift() {
    for (later, left) in
        [("--output f -- sh -c 'echo two > f'", "two\n"), ("-- sed -i s/one/two/ f", "two\n"), ("-- rm f", "")]
    {
        let space = Space::new();
        let steps = format!("ledger exec --output f -- sh -c 'echo one > f'\nledger exec {later}");
        attempt(&space, &steps, &[]).exits(1);
        _ = std::fs::remove_file(space.path("f"));
        space.write("go", "");
        attempt(&space, &steps, &[]).exits(0);
        assert_eq!(space.read("f"), left, "{later}");
    }
}

#[test]
fn a_file_that_a_call_was_cut_off_rewriting_is_not_drift() {
    let space = Space::new();
    let rewrite =
        "ledger exec --effect idempotent --output ./f -- sh -c 'echo half > f; test -e go || sleep 99; echo whole > f'";
    space.write("job.sh", format!("set -e\nledger exec --output f -- sh -c 'echo one > f'\n{rewrite}"));
    let mut job = space.background(&["run", &space.job, "--", "sh", "job.sh"]);
    until("the rewrite", || space.read("f") == "half\n");
    job.kill();
    space.write("go", "");
    space.ledger(&["resume", &space.job]).exits(0);
    assert_eq!(space.read("f"), "whole\n");
}

#[test]
fn a_job_without_writes_answers_drift_by_doing_everything_again() {
    let space = Space::new();
    let build = with_effect("build", "idempotent");
    let mut first = space.start(none());
    let begun = first.execute(&build);
    space.write("f", "built");
    first.finish(&begun, "succeeded", json!({ "outputs": ["f"] }));
    first.crash();
    space.write("f", "edited");
    assert_eq!(space.refusal(json!({ "mode": "resume-only" })), "inconsistent");
    let mut second = space.start(none());
    assert!(second.started["notices"][0].as_str().unwrap().contains("every call executes again"));
    assert_eq!(second.execute(&build)["idempotency_key"], begun["idempotency_key"]);
}

const SITE: &str =
    "ledger exec --output dist -- sh -c 'mkdir -p dist/js dist/empty dist/.git; cd dist; date +%N > .git/HEAD
    head -c 2500000 /dev/urandom > js/app.js; : > \"no text\"; ln -s js/app.js latest; chmod 750 js js/app.js
    for page in $(seq 100); do echo $page > $page.html; done'";

fn listing(space: &Space) -> String {
    space.sh("cd dist; find . -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort").exits(0).stdout
}

#[test]
fn an_output_folder_gets_back_whatever_it_has_lost() {
    let space = Space::new();
    attempt(&space, SITE, &[]).exits(1);
    let built = listing(&space);
    for loss in ["rm -r dist", "rm -r dist/*", "rm dist/js/app.js dist/7.html"] {
        space.sh(loss).exits(0);
        attempt(&space, SITE, &[]).exits(1).says("restored what was missing of the output folder dist");
        assert_eq!(listing(&space), built, "{loss}");
    }
    space.ledger(&["verify", &space.job]).exits(0);
    space.sh("rm dist/1.html; echo edited > dist/2.html").exits(0);
    attempt(&space, SITE, &[]).exits(75).says("inconsistent").says("dist");
    assert!(space.read("dist/2.html") == "edited\n" && !space.path("dist/1.html").exists());
}

#[test]
fn a_folder_comes_back_on_another_machine_as_the_last_step_left_it() {
    let (space, mut other) = (Space::sqlite(), Space::sqlite());
    let steps =
        format!("{SITE}\nledger exec --output dist/js/map -- cp job.sh dist/js/map\nledger exec -- rm dist/7.html");
    attempt(&space, &steps, &[]).exits(1);
    let bundle = space.path("bundle");
    space.ledger(&["export", &space.job, "-o", bundle.to_str().unwrap()]).exits(0);
    other.job.clone_from(&space.job);
    other.ledger(&["import", bundle.to_str().unwrap()]).exits(0);
    other.write("go", "");
    attempt(&other, &steps, &[]).exits(0);
    assert_eq!(listing(&other), listing(&space));
}
