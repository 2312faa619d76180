//! The programs by which one `sh -c` line is compared with another.

use std::collections::BTreeSet;

use super::Subject;
use super::shell::{Command, Part, base_name};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// These print nothing, so a redirection on their line is some other program's.
const SILENT: [&str; 8] = ["cd", "test", "[", "true", "false", ":", "sleep", "exit"];
/// These only steer the shell, so two lines that share nothing else are not alike.
const STEERING: [&str; 9] = ["set", "export", "unset", "umask", "shift", "wait", "exit", "cd", "read"];
const MAX_PROGRAMS: usize = 16;

pub fn is_shell(program: &str) -> bool {
    SHELLS.contains(&program)
}

/// The programs that act in a call which starts a shell. Empty if it starts none, or if they could be any.
///
/// A command that its caller has given another tool's name, such as a plan's step, is known by that name alone.
pub fn inner_programs<'a>(subject: &'a Subject, exec: bool) -> BTreeSet<&'a str> {
    let starts_shell = |command: &&Command| {
        command.is_one_program && is_shell(command.program()) && (!exec || subject.tool == command.program())
    };
    let Some(command) = subject.command.as_ref().filter(starts_shell).filter(|command| command.unparsed.is_empty())
    else {
        return BTreeSet::new();
    };
    let acts = |part: &&Part| !part.harmless || command.writes_otherwise && !SILENT.contains(&&*part.program);
    let mut programs: BTreeSet<&str> = command.parts.iter().filter(acts).flat_map(programs_of).collect();
    programs.retain(|program| !STEERING.contains(program));
    let is_unknown = |program: &&str| program.is_empty() || program.contains(['$', '`', '*', '?']);
    if programs.len() > MAX_PROGRAMS || programs.iter().any(is_unknown) { BTreeSet::new() } else { programs }
}

/// A shell that is given a line stands for that line's programs. Given a script, whose name may vary, it counts itself.
fn programs_of(part: &Part) -> impl Iterator<Item = &str> {
    let is_line_option = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let has_line = is_shell(&part.program) && part.words.iter().any(is_line_option);
    let wrapped = part.wrapped.iter().filter_map(|wrapped| wrapped.words.first()).map(|word| base_name(word));
    (!has_line).then_some(&*part.program).into_iter().chain(wrapped)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn programs(tool: &str, argv: &[&str]) -> String {
        let args = serde_json::json!({ "argv": argv }).to_string();
        Vec::from_iter(inner_programs(&Subject::new(tool, &args, true), true)).join(" ")
    }

    #[test]
    fn a_line_is_known_by_every_program_that_acts_in_it() {
        for (line, expected) in [
            ("cd app && /usr/bin/git push | cat", "git"),
            ("set -e; mkdir d; curl -d x shop", "curl mkdir"),
            ("cd app && echo paid >> log", "echo"),
            ("sudo git push", "git sudo"),
            ("$DEPLOY now", ""),
            ("git push 'open", ""),
            ("> file", ""),
        ] {
            assert_eq!(programs("sh", &["sh", "-c", line]), expected, "{line}");
        }
        assert_eq!(programs("bash", &["bash", "-euc", "git push \"$1\"", "_", "v1"]), "git");
        assert_eq!(programs("sh", &["sh", "pay.sh"]), "pay.sh sh");
        assert_eq!(programs("publish", &["sh", "-c", "git push"]), "");
        assert_eq!(programs("git", &["git", "push"]), "");
    }
}
