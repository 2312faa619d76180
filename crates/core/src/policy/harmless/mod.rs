//! The programs, and uses of them, that change nothing. A write that passes for a read is the worse fault.

mod awk;
mod git;
pub(super) mod sed;

use super::shell::Word;

/// Stands for a file pattern that cannot expand to an option, such as `src/*.rs`. No real argument holds it.
pub(super) const FILES: &str = "\0";

/// No argument makes these write.
const ALWAYS: &str = "arch basename cat cd cksum cmp column comm cut df diff dirname du echo egrep expand false fgrep \
    fold free grep groups head hexdump id join jq ls md5sum netstat nl nproc od paste pgrep pidof printenv ps pwd \
    readlink realpath rev seq sha1sum sha256sum sha512sum shasum sleep stat strings tac tail tr true type uname \
    uptime wc whereis which who whoami";

/// These are known to answer `--version` and `--help`. Another program may ignore its arguments, and act.
const SELF_DESCRIBING: &str = "aws bash bun bundle cargo cc clang cmake composer curl deno docker dotnet g++ gcc gem gh \
    git gradle java javac make mvn mypy node npm npx perl php pip pip3 pnpm poetry psql pytest python python3 ruby \
    ruff rustc rustup sqlite3 terraform tsc uv wget yarn";

const FIND_ACTIONS: &str = "-delete -exec -execdir -ok -okdir -fls -fprint -fprint0 -fprintf";

/// The name of a program found through `PATH` or in a system folder. `./ls` could be anything.
pub(super) fn system_program(path: &str) -> Option<&str> {
    let name = path.strip_prefix("/usr/bin/").or(path.strip_prefix("/bin/")).unwrap_or(path);
    (!name.contains('/')).then_some(name)
}

pub(super) fn lists(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|listed| listed == word)
}

pub(super) fn allows(words: &[Word]) -> bool {
    let Some(program) = words.first().and_then(|word| system_program(word.as_ref()?)) else { return false };
    if lists(ALWAYS, program) {
        return true;
    }
    // An expansion could turn into any flag.
    let Some(args) = words[1..].iter().map(Option::as_deref).collect::<Option<Vec<&str>>>() else { return false };
    describes_itself(program, &args)
        || match program {
            "awk" | "gawk" | "mawk" | "nawk" => awk::only_reads(&args),
            "sed" | "gsed" => sed::only_reads(&args),
            "git" => git::only_reads(&args),
            "xargs" => feeds_a_reader(&args),
            _ => has_no_writing_option(program, &args) || is_query(program, &args),
        }
}

fn describes_itself(program: &str, args: &[&str]) -> bool {
    match args {
        ["--version" | "--help"] => lists(SELF_DESCRIBING, program),
        ["-v"] => lists("bun node npm perl php pnpm ruby tsc yarn", program),
        ["-V"] => lists("cargo pip pip3 python python3 rustc", program),
        ["-version"] => lists("java javac", program),
        ["version"] => lists("cargo docker gh git go helm kubectl terraform", program),
        _ => false,
    }
}

fn has_no_writing_option(program: &str, args: &[&str]) -> bool {
    let is_option = |arg: &&str| arg.starts_with('-') && arg.len() > 1 && *arg != "--";
    match program {
        "base64" => !has_flag(args, "o", &["output"]),
        "command" => matches!(args, ["-v" | "-V", ..]),
        "date" => args.iter().all(|arg| arg.starts_with('+') || lists("-u --utc -R -I -Iseconds", arg)),
        "env" => args.is_empty(),
        "fd" | "fdfind" => !has_flag(args, "xX", &["exec-batch"]),
        "file" => !has_flag(args, "CzZp", &["compile", "uncompress-noreport", "preserve-date"]),
        "find" => !args.iter().any(|arg| lists(FIND_ACTIONS, arg)),
        "hostname" => args.iter().all(|arg| lists("-f -s -i -I", arg)),
        "lsof" => !has_flag(args, "D", &[]),
        "printf" | "test" => !has_flag(args, "v", &[]),
        "rg" => !has_flag(args, "z", &["pre", "hostname-bin", "search-zip"]),
        "sort" => !has_flag(args, "o", &["output", "compress-program"]),
        "ss" => !has_flag(args, "KD", &["kill", "diag"]),
        "tree" => !has_flag(args, "oR", &[]),
        // A second operand is the file that they write.
        "uniq" | "xxd" => match args {
            [options @ .., last] => options.iter().all(is_option) && *last != FILES,
            [] => true,
        },
        _ => false,
    }
}

/// The subcommands that only ask.
fn is_query(program: &str, args: &[&str]) -> bool {
    match (program, args) {
        ("docker", ["ps" | "images" | "info" | "inspect" | "logs", ..] | ["compose", "ps" | "logs", ..]) => true,
        ("gh", ["issue" | "pr" | "release" | "repo" | "run" | "workflow", verb, rest @ ..]) => {
            lists("checks diff list status view", verb) && !has_flag(rest, "w", &["web"])
        }
        ("go", ["env", names @ ..]) => !names.iter().any(|name| name.starts_with('-')),
        ("kubectl", ["describe" | "get" | "logs" | "top", rest @ ..]) => {
            !has_flag(rest, "", &["profile-output", "log-file", "log-dir"])
        }
        ("npm", ["list" | "ls" | "outdated" | "view", ..]) => true,
        ("pip" | "pip3", ["freeze" | "list" | "show", rest @ ..]) => {
            !has_flag(rest, "", &["log-file", "local-log", "python"])
        }
        ("python" | "python3", ["-m", "pip", rest @ ..]) => is_query("pip", rest),
        ("systemctl", ["is-active" | "is-enabled" | "status", ..]) => true,
        _ => false,
    }
}

/// `xargs` adds arguments that nobody has seen, so its program must be harmless with any.
fn feeds_a_reader(args: &[&str]) -> bool {
    let program = args.iter().find(|arg| !lists("-0 -r -n1 --null --no-run-if-empty", arg));
    program.is_some_and(|program| lists(ALWAYS, program))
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

#[cfg(test)]
fn check(reads: &[&str], writes: &[&str]) {
    for (lines, is_harmless) in [(reads, true), (writes, false)] {
        for line in lines {
            assert_eq!(super::shell::Command::of_line(line).is_harmless(), is_harmless, "{line}");
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_program_is_harmless_only_without_its_options_that_write() {
        super::check(
            &[
                "which node && node --version && go version && java -version",
                "ps aux | grep vite; lsof -i :3000; ss -ltnp",
                "command -v cargo",
                "env | sort | uniq -c",
                "uniq -c names",
                "tree -L 2 src; file src/*.rs; fd -e rs",
                "find . -name '*.rs' -print0 | xargs -0 wc -l",
                "gh pr view 3 --json title; docker compose ps; kubectl get pods -o wide",
                "python3 -m pip list; go env GOPATH",
            ],
            &[
                "./deploy.sh --version",
                "deploy --help",
                "node --version pay.js",
                "python -v",
                "make -v deploy",
                "npm version",
                "yarn version",
                "command rm x",
                "hostname new",
                "ss -tK dst 10.0.0.1",
                "tree -ao out",
                "file -C -m magic",
                "file *",
                "file {a,-C}",
                "file a$X",
                "fd -x rm",
                "fd --exec rm",
                "base64 -o out",
                "xxd -r in out",
                "uniq -c a*",
                "uniq - out",
                "xargs rm",
                "xargs sed -n p",
                "xargs -I cat cat",
                "gh pr merge 3",
                "gh api -X POST repos",
                "docker run app",
                "kubectl delete pod a",
                "go env -w A=b",
                "pip list --log out",
                "curl https://example.com/pay",
            ],
        );
    }
}
