//! `ledger drill`, on real jobs with real kills.

mod faults;
mod jobs;
mod options;
#[path = "../support/mod.rs"]
mod support;

use support::{Done, Space};

const SCRIPT: [&str; 6] = ["ledger", "run", "job-1", "--", "sh", "job.sh"];

/// `./act WORDS` is the tool: it adds a line to `world`.
fn project(script: &str, policy: &str) -> Space {
    let space = Space::sqlite();
    space.write("act", "#!/bin/sh\necho \"$1\" >> world\necho \"did $1\"\n");
    space.sh("chmod +x act").exits(0);
    space.write("job.sh", format!("set -e\n{script}\n"));
    space.write("ledger.toml", policy);
    space
}

fn arguments<'a>(options: &[&'a str], command: &[&'a str]) -> Vec<&'a str> {
    [&["drill", "--reset", "rm -f marker; : > world", "--effects", "cat world"], options, &["--"], command].concat()
}

/// Also asserts that the project's own home is left empty.
fn drill(space: &Space, options: &[&str], command: &[&str]) -> Done {
    let done = space.ledger(&arguments(options, command));
    assert_eq!(std::fs::read_dir(space.path(".ledger")).unwrap().count(), 0, "{done:#?}");
    done
}

fn drill_script(script: &str, policy: &str) -> Done {
    drill(&project(script, policy), &[], &SCRIPT)
}
