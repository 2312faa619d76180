//! A home inside a git work tree.

use crate::support::Space;

const JOB: &str = "ledger run job -- sh -ec 'ledger exec -- sh -c \"echo mail >> $LOG\"; test -e $GO'";

/// A repository in `project`, with one commit.
fn repository() -> Space {
    let mut space = Space::sqlite();
    let outside = |name| space.path(name).display().to_string();
    let variables = [("LOG", outside("log")), ("GO", outside("go")), ("HOME", outside(""))];
    space.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    space.write(".gitconfig", "[user]\nname = Ana\nemail = ana@example.org\n");
    space.write("project/tracked", "");
    space.sh("rmdir .ledger; cd project; git init -q; git add -A; git commit -qm first").exits(0);
    space
}

fn assert_git_is_quiet(space: &Space, folder: &str) {
    let done = space.sh(&format!("cd {folder} && git add -A && git status --porcelain")).exits(0);
    assert_eq!((&*done.stdout, &*done.stderr), ("", ""), "{folder}");
}

#[test]
fn the_record_survives_git_clean_and_git_stash() {
    for (setup, folder) in [
        (":", "project"),
        ("mkdir -p a/b", "project/a/b"),
        ("git worktree add -q ../linked", "linked"),
        ("mkdir .ledger; echo '*' > .ledger/.gitignore; rm -r .git/info", "project"),
        ("export LEDGER_HOME=$PWD/'state [1]'", "project"),
    ] {
        let space = repository();
        let home = if setup.starts_with("export") { setup } else { ":" };
        let inside = |line: &str| space.sh(&format!("cd {folder}; {home}; {line}"));
        space.sh(&format!("cd project; {setup}")).exits(0);
        inside(JOB).exits(1);
        assert_git_is_quiet(&space, folder);
        inside("cd \"$(git rev-parse --show-toplevel)\"; touch junk; git stash -aq; git clean -fdXq; git clean -fdxq")
            .exits(0);
        space.write("go", "");
        inside(JOB).exits(0).says("resuming");
        assert_eq!(space.read("log"), "mail\n", "{setup}");
    }
}

#[test]
fn git_stays_quiet_when_the_repository_is_made_anew() {
    let space = repository();
    space.sh(&format!("cd project; {JOB}")).exits(1);
    space.sh("cd project; rm -rf .git; git init -q; git add -A; git commit -qm again").exits(0);
    assert_git_is_quiet(&space, "project");
    space.sh(&format!("cd project; {JOB}; cd ..; mv project moved; cd moved; git clean -fdxq")).exits(0);
    assert!(space.path("moved/.ledger/runtime_state.db").exists());
    assert_git_is_quiet(&space, "moved");
}

#[test]
fn git_stays_quiet_where_a_gitignore_includes_every_folder() {
    let space = repository();
    space.write("project/.gitignore", "*\n!*/\n!tracked\n");
    space.sh(&format!("cd project; {JOB}")).exits(1);
    assert_git_is_quiet(&space, "project");
}
