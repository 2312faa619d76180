//! Git's subcommands that only read. Several write as soon as they get an operand.

use super::{FILES, has_flag, lists};

const READING: &str = "blame cat-file check-ignore count-objects describe diff diff-tree for-each-ref log ls-files \
    ls-tree merge-base name-rev rev-list rev-parse shortlog show show-ref status";
/// With one of these, an operand of `branch` or `tag` is a pattern or a commit, and no name to create.
const FILTERS: &str = "--list --contains --no-contains --merged --no-merged --points-at";

pub fn only_reads(mut args: &[&str]) -> bool {
    loop {
        args = match args {
            ["-C", folder, rest @ ..] if *folder != FILES => rest,
            ["--no-pager" | "-P", rest @ ..] => rest,
            _ => return is_reading_subcommand(args),
        };
    }
}

fn is_reading_subcommand(args: &[&str]) -> bool {
    let only_prints = |args: &[&str]| !has_flag(args, "", &["output", "ext-diff", "textconv", "filters"]);
    match args {
        [verb, rest @ ..] if lists(READING, verb) => only_prints(rest),
        ["stash", "list" | "show", rest @ ..] | ["reflog", "show", rest @ ..] => only_prints(rest),
        ["reflog", rest @ ..] => rest.iter().all(|arg| arg.starts_with('-')) && only_prints(rest),
        ["grep", rest @ ..] => only_prints(rest) && !has_flag(rest, "O", &["open-files-in-pager"]),
        ["branch", rest @ ..] => only_lists(rest, "--show-current --all --remotes --verbose -a -r -v -vv -av -avv"),
        ["tag", "-l", rest @ ..] => only_lists(&[&["--list"], rest].concat(), "-n"),
        ["tag", rest @ ..] => only_lists(rest, "-n"),
        ["config", rest @ ..] => only_gets(rest),
        ["remote"] | ["remote", "-v" | "--verbose"] | ["remote", "get-url" | "show", ..] => true,
        ["worktree", "list", ..] | ["submodule", "status", ..] => true,
        _ => false,
    }
}

fn only_lists(args: &[&str], options: &str) -> bool {
    let takes_operands = args.iter().any(|arg| lists(FILTERS, arg));
    args.iter().all(|arg| match arg.starts_with('-') {
        true => {
            lists(FILTERS, arg) || lists(options, arg) || arg.starts_with("--sort=") || arg.starts_with("--format=")
        }
        false => takes_operands,
    })
}

/// Scopes count only in front: after a name, git takes even an option for the value to set.
fn only_gets(args: &[&str]) -> bool {
    let is_neutral = |arg: &&str| lists("--global --local --system --show-origin --show-scope", arg);
    match &args[args.iter().take_while(|arg| is_neutral(arg)).count()..] {
        ["--list" | "-l" | "list", rest @ ..] => rest.iter().all(is_neutral),
        ["--get" | "--get-all" | "--get-regexp" | "get", name] => !name.starts_with('-'),
        [name] => name.contains('.') && !name.starts_with('-'),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_subcommand_that_lists_is_a_read_until_it_names_something_new() {
        super::super::check(
            &[
                "git remote -v; git remote get-url origin",
                "git branch -vv; git branch -r --contains HEAD",
                "git tag; git tag -l 'v*' --sort=-creatordate",
                "git stash list; git reflog -5; git worktree list",
                "git config user.name; git config --global --get user.email; git config -l",
                "git grep -n TODO src/*.rs",
            ],
            &[
                "git remote add a b",
                "git remote -v update",
                "git branch -v new",
                "git branch --list -D old",
                "git tag v1",
                "git tag -l -d v1",
                "git stash",
                "git stash show --output=x",
                "git reflog expire --all",
                "git config user.name ana",
                "git config user.name --global",
                "git config --unset user.name",
                "git config edit",
                "git config user.*",
                "git grep -Orm a",
                "git -C a* log",
            ],
        );
    }
}
