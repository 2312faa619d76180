//! The short list of programs, and uses of them, that change nothing.

use super::shell::Word;

/// No argument makes these write.
const ALWAYS: [&str; 33] = [
    "basename",
    "cat",
    "cd",
    "cmp",
    "cut",
    "df",
    "diff",
    "dirname",
    "du",
    "echo",
    "egrep",
    "false",
    "fgrep",
    "grep",
    "head",
    "id",
    "jq",
    "ls",
    "md5sum",
    "nl",
    "pwd",
    "readlink",
    "realpath",
    "seq",
    "sha256sum",
    "sleep",
    "stat",
    "tail",
    "tr",
    "true",
    "uname",
    "wc",
    "whoami",
];

const FIND_ACTIONS: [&str; 9] =
    ["-delete", "-exec", "-execdir", "-ok", "-okdir", "-fls", "-fprint", "-fprint0", "-fprintf"];

/// The name of a program found through `PATH` or in a system folder. `./ls` could be anything.
pub(super) fn system_program(path: &str) -> Option<&str> {
    let name = path.strip_prefix("/usr/bin/").or(path.strip_prefix("/bin/")).unwrap_or(path);
    (!name.contains('/')).then_some(name)
}

pub(super) fn allows(words: &[Word]) -> bool {
    let Some(program) = words.first().and_then(|word| system_program(word.as_ref()?)) else { return false };
    if ALWAYS.contains(&program) {
        return true;
    }
    // An expansion could turn into any flag.
    let Some(args) = words[1..].iter().map(Option::as_deref).collect::<Option<Vec<&str>>>() else { return false };
    match program {
        "find" => !args.iter().any(|arg| FIND_ACTIONS.contains(arg)),
        "sort" => !has_flag(&args, "o", &["output", "compress-program"]),
        "rg" => !has_flag(&args, "z", &["pre", "hostname-bin", "search-zip"]),
        "printf" | "test" => !has_flag(&args, "v", &[]),
        "uniq" => args.iter().all(|arg| arg.starts_with('-') && arg.len() > 1 && *arg != "--"),
        "date" => args.iter().all(|arg| arg.starts_with('+') || matches!(*arg, "-u" | "--utc" | "-R" | "-I")),
        "git" => git_only_reads(&args),
        _ => false,
    }
}

fn git_only_reads(args: &[&str]) -> bool {
    match args {
        ["-C", _, rest @ ..] | ["--no-pager", rest @ ..] => git_only_reads(rest),
        ["status" | "log" | "diff" | "show" | "blame" | "rev-parse" | "ls-files" | "describe", rest @ ..] => {
            !has_flag(rest, "", &["output", "ext-diff", "textconv"])
        }
        ["branch", rest @ ..] => {
            rest.iter().all(|arg| matches!(*arg, "--show-current" | "--list" | "-a" | "-r" | "-v"))
        }
        _ => false,
    }
}

/// Short flags may be bundled, and long ones abbreviated.
fn has_flag(args: &[&str], short: &str, long: &[&str]) -> bool {
    args.iter().any(|arg| match (arg.strip_prefix("--"), arg.strip_prefix('-')) {
        (Some(flag), _) => {
            let name = flag.split('=').next().unwrap_or(flag);
            !name.is_empty() && long.iter().any(|full| full.starts_with(name))
        }
        (None, Some(bundle)) => bundle.contains(|letter| short.contains(letter)),
        (None, None) => false,
    })
}
