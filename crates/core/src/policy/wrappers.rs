//! Programs that run another program, and where in their arguments that one begins.

use super::harmless::{lists, system_program};
use super::shell::base_name;

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ash", "ksh", "mksh", "fish"];

/// What a wrapper runs.
pub(super) enum Runs {
    Program(Vec<String>),
    /// A line for a shell.
    Line(String),
    /// Whatever a shell reads from its standard input.
    Input,
}

/// What is inside a wrapper.
pub(super) struct Inside {
    pub runs: Runs,
    /// It runs once, and just as it would without the wrapper.
    pub unchanged: bool,
}

struct Wrapper {
    names: &'static [&'static str],
    /// The options that take a value, separated by spaces.
    valued: &'static str,
    /// The options that change nothing about the program. `None` if the wrapper itself may.
    neutral: Option<&'static str>,
    /// How many words stand between the options and the program.
    operands: usize,
}

const fn neutral(names: &'static [&'static str], valued: &'static str, neutral: &'static str) -> Wrapper {
    Wrapper { names, valued, neutral: Some(neutral), operands: 0 }
}

const fn changing(names: &'static [&'static str], valued: &'static str, operands: usize) -> Wrapper {
    Wrapper { names, valued, neutral: None, operands }
}

const WRAPPERS: &[Wrapper] = &[
    neutral(&["command", "builtin", "nohup", "chronic", "unbuffer"], "", ""),
    neutral(&["exec"], "-a", ""),
    neutral(&["env"], "-u -C -P -a --unset --chdir --argv0", ""),
    neutral(&["time", "gtime"], "-f -o --format --output", "-p -v -f --portability --verbose --format"),
    neutral(&["nice"], "-n --adjustment", "-n --adjustment"),
    neutral(&["ionice"], "-c -n --class --classdata", "-c -n -t --class --classdata"),
    neutral(&["stdbuf"], "-i -o -e --input --output --error", "-i -o -e --input --output --error"),
    Wrapper {
        operands: 1,
        ..neutral(
            &["timeout", "gtimeout"],
            "-k -s --kill-after --signal",
            "-k -s -v --kill-after --signal --verbose --foreground --preserve-status",
        )
    },
    changing(
        &["sudo", "doas"],
        "-C -D -R -T -U -g -h -p -r -t -u --chdir --chroot --close-from --command-timeout --group --host \
         --other-user --prompt --role --type --user",
        0,
    ),
    changing(&["su", "runuser", "pkexec"], "-G -g -s -u --group --shell --user", 0),
    changing(
        &["xargs"],
        "-E -I -J -L -P -a -d -n -s --arg-file --delimiter --max-args --max-chars --max-procs --process-slot-var",
        0,
    ),
    changing(&["parallel"], "-I -N -P -S -a -j -n --jobs", 0),
    changing(&["watch"], "-n --interval", 0),
    changing(&["setsid", "busybox", "eval", "coproc", "noglob", "caffeinate", "!", "{"], "", 0),
    changing(&["strace", "ltrace"], "-E -P -e -o -p -s -u", 0),
    changing(&["npx", "bunx", "uvx"], "-p --package --from --with", 0),
    changing(&["flock"], "-E -w --conflict-exit-code --timeout --wait", 1),
    changing(&["chroot", "taskset", "chrt", "gosu", "su-exec"], "--groups --userspec", 1),
    changing(&["ssh"], "-B -D -E -F -I -J -L -O -R -S -W -b -c -e -i -l -m -o -p -w", 1),
];

/// Tools that run a program after one subcommand, as `uv run` does.
const RUNNERS: [(&str, &str); 7] = [
    ("uv", "run"),
    ("poetry", "run"),
    ("pipenv", "run"),
    ("bundle", "exec"),
    ("npm", "exec"),
    ("pnpm", "exec"),
    ("ledger", "exec"),
];
const RUNNER: Wrapper =
    changing(&[], "--with --python --project --package --effect --key --tool --input --output --env", 0);

/// Git's own options, which stand before its subcommand.
const GIT: Wrapper = changing(&[], "-C -c --git-dir --work-tree --namespace --config-env", 0);

/// Takes one layer off a command. It gives nothing for a plain program.
pub(super) fn look_inside(words: &[String]) -> Vec<Inside> {
    let Some((program, args)) = words.split_first() else { return Vec::new() };
    let changed = |runs| Inside { runs, unchanged: false };
    let named = |name: &str, args: &[String]| Runs::Program([&[name.to_owned()], args].concat());
    let name = base_name(program);
    if name != program {
        return vec![Inside { runs: named(name, args), unchanged: system_program(program).is_some() }];
    }
    // An assignment after `env`, or a variable such as `$SUDO` that may be empty or a wrapper.
    if program.contains('=') || program.starts_with('$') {
        return vec![changed(Runs::Program(args.to_vec()))];
    }
    if SHELLS.contains(&name) {
        return vec![inside_shell(args)];
    }
    if let Some(wrapper) = WRAPPERS.iter().find(|wrapper| wrapper.names.contains(&name)) {
        return Vec::from_iter(wrapper.inside(name, args));
    }
    match (name, args) {
        ("git", [option, ..]) if option.starts_with('-') => vec![changed(named(name, GIT.split_options(args).1))],
        ("find", _) => {
            let actions = args.split(|arg| matches!(&**arg, "-exec" | "-execdir" | "-ok" | "-okdir")).skip(1);
            let commands = actions.filter_map(|action| action.split(|arg| arg == ";" || arg == "+").next());
            commands.map(|command| changed(Runs::Program(command.to_vec()))).collect()
        }
        (_, [verb, rest @ ..]) if RUNNERS.contains(&(name, verb)) => Vec::from_iter(RUNNER.inside(name, rest)),
        _ => Vec::new(),
    }
}

impl Wrapper {
    fn inside(&self, name: &str, args: &[String]) -> Option<Inside> {
        if let Some(line) = line_option(name, args) {
            return Some(Inside { runs: Runs::Line(line), unchanged: false });
        }
        let (options, rest) = self.split_options(args);
        // `command -v git` only says where git is.
        if name == "command" && options.iter().any(|option| option.eq_ignore_ascii_case("-v")) {
            return None;
        }
        let rest = rest.get(self.operands..)?;
        let rest = if rest.first()? == "--" { &rest[1..] } else { rest };
        let unchanged = self.neutral.is_some_and(|neutral| options.iter().all(|option| lists(neutral, option)));
        let runs = match name {
            "eval" | "ssh" | "watch" | "parallel" => Runs::Line(rest.join(" ")),
            _ => Runs::Program(rest.to_vec()),
        };
        Some(Inside { runs, unchanged })
    }

    /// The names of the leading options, and the words after them.
    fn split_options<'a>(&self, mut args: &'a [String]) -> (Vec<String>, &'a [String]) {
        let mut options = Vec::new();
        while let Some((word, rest)) = args.split_first().filter(|(word, _)| word.starts_with('-')) {
            args = rest;
            let mut value_follows = false;
            if word == "--" {
                break;
            } else if word == "-" || word.starts_with("--") {
                value_follows = lists(self.valued, word);
                options.extend(word.split('=').next().map(str::to_owned));
            } else {
                // In a bundle such as `-Eu`, the first option that takes a value takes the rest or the next word.
                for (at, letter) in word.char_indices().skip(1) {
                    let option = format!("-{letter}");
                    let takes_value = lists(self.valued, &option);
                    options.push(option);
                    if takes_value {
                        value_follows = at + 1 == word.len();
                        break;
                    }
                }
            }
            if value_follows {
                args = args.get(1..).unwrap_or_default();
            }
        }
        (options, args)
    }
}

/// The line that `su -c`, `flock -c` or `env -S` is given, with the words after it.
fn line_option(name: &str, args: &[String]) -> Option<String> {
    let names_shell = || args.iter().any(|arg| SHELLS.contains(&base_name(arg)));
    let (short, long) = match name {
        "su" | "runuser" => ('c', "--command"),
        // Further on, such an option belongs to the program.
        "flock" if args.iter().rev().nth(1).is_some_and(|arg| arg == "-c") && !names_shell() => ('c', "--command"),
        "env" if matches!(args.first()?.as_str(), "-S" | "-iS" | "--split-string") => ('S', "--split-string"),
        _ => return None,
    };
    let is_option =
        |arg: &String| arg == long || arg.starts_with('-') && !arg.starts_with("--") && arg.ends_with(short);
    let at = args.iter().position(is_option)?;
    Some(args[at + 1..].join(" "))
}

fn inside_shell(args: &[String]) -> Inside {
    let mut letters = String::new();
    let mut unchanged = true;
    let mut args = args.iter();
    let operand = loop {
        let Some(arg) = args.next() else { break None };
        if arg == "--rcfile" || arg == "--init-file" {
            unchanged = false;
            args.next();
        } else if arg.starts_with("--") {
            unchanged &= lists("-- --login --noprofile --norc --posix", arg);
        } else if let Some(bundle) = arg.strip_prefix(['-', '+']) {
            letters += bundle;
            if bundle.contains(['o', 'O']) {
                unchanged &= args.next().is_some_and(|option| lists("errexit nounset pipefail xtrace", option));
            }
        } else {
            break Some(arg);
        }
    };
    unchanged &= letters.chars().all(|letter| "celoux".contains(letter));
    match operand {
        Some(line) if letters.contains('c') => Inside { runs: Runs::Line(line.clone()), unchanged },
        Some(script) if !letters.contains('s') => {
            Inside { runs: Runs::Program([script].into_iter().chain(args).cloned().collect()), unchanged: false }
        }
        _ => Inside { runs: Runs::Input, unchanged: false },
    }
}
