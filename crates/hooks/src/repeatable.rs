//! The shell commands that are safe to repeat: builds, tests, development servers, watchers and package installs.

use ledger_core::policy::Globs;
use ledger_core::policy::shell::{Command, Part};

/// Programs, each with the uses of them. An empty program stands for a use that names its own.
type Table = [(&'static [&'static str], &'static [&'static str])];

const NODE: &[&str] = &["npm", "pnpm", "yarn", "bun"];
const NODE_TOOL: &[&str] = &["", "npx", "bunx", "pnpm", "yarn", "pnpm exec"];
const PYTHON: &[&str] = &["python", "python3", "uv run python", "poetry run python"];
const PYTHON_TOOL: &[&str] = &["", "python -m", "python3 -m", "uv run", "poetry run"];

/// A program that takes a list of goals is spelled out whole: `make test deploy` is no test.
const BUILDS_AND_TESTS: &Table = &[
    (&["cargo"], &["build *", "check *", "test *", "nextest *", "clippy *", "fmt *", "doc *", "bench *", "tree *"]),
    (&["go"], &["build *", "test *", "vet *", "fmt *"]),
    (NODE, &["test *", "run test *", "run build *", "run lint *", "run typecheck *", "run format *"]),
    (&["pnpm", "yarn"], &["build *", "lint *", "typecheck *"]),
    (NODE_TOOL, &["tsc *", "jest *", "vitest *", "eslint *", "prettier *", "vite build *", "next build *"]),
    (PYTHON_TOOL, &["pytest *", "mypy *", "ruff *", "black *"]),
    (NODE_TOOL, &["mocha *", "playwright test *"]),
    (&[""], &["node --test *", "deno test *"]),
    (&["python -m", "python3 -m"], &["unittest *"]),
    (&["make"], &["", "-j", "-j[0-9]", "-j[0-9][0-9]", "all", "build", "test", "check", "lint"]),
    (&["mvn", "./mvnw"], &["compile", "test", "package", "verify"]),
    (&["gradle", "./gradlew"], &["build", "test", "check"]),
    (&["dotnet", "swift", "bazel"], &["build *", "test *"]),
    (&[""], &["ctest *", "rspec *", "bundle exec rspec *"]),
];

/// They are stopped and started all day. A watcher runs its command again by design.
const SERVERS_AND_WATCHERS: &Table = &[
    (NODE, &["start", "run start", "run dev *", "run serve *", "run preview *", "run storybook *"]),
    (NODE, &["run watch *", "run start:dev *", "run build:watch *", "run test:watch *"]),
    (&["pnpm", "yarn", "bun"], &["dev *", "serve *", "watch *"]),
    (NODE_TOOL, &["vite", "vite -*", "vite dev *", "vite serve *", "vite preview *", "next dev *", "nuxt dev *"]),
    (NODE_TOOL, &["astro dev *", "ng serve *", "webpack serve *", "webpack --watch *", "webpack-dev-server *"]),
    (NODE_TOOL, &["http-server *", "live-server *", "nodemon *", "tsx watch *", "tailwindcss *"]),
    (&["npx"], &["serve *"]),
    (PYTHON, &["-m http.server *", "manage.py runserver *"]),
    (PYTHON_TOOL, &["uvicorn *", "gunicorn *", "flask run *", "fastapi dev *", "streamlit run *", "mkdocs serve *"]),
    (&["", "bundle exec"], &["rails server *", "rails s *", "jekyll serve *"]),
    (&[""], &["bin/rails server *", "php -S *", "php artisan serve *", "hugo server *", "mix phx.server"]),
    (&[""], &["node --watch *", "cargo watch *", "dotnet watch *", "watchexec *", "trunk serve *"]),
];

const INSTALLS: &Table = &[
    (NODE, &["install *", "i *", "add *", "ci *"]),
    (&["yarn"], &[""]),
    (&["pip", "pip3", ".venv/bin/pip", "venv/bin/pip", "python -m pip", "python3 -m pip", "uv pip"], &["install *"]),
    (&["uv"], &["sync *", "add *", "lock *"]),
    (&["poetry"], &["install *", "add *"]),
    (&["cargo"], &["add *", "fetch *", "install *"]),
    (&["go"], &["get *", "install *", "mod download *", "mod tidy *"]),
    (&["bundle", "gem", "composer", "pipenv", "pipx", "brew"], &["install *"]),
    (&["apt", "apt-get", "sudo apt", "sudo apt-get"], &["install *", "-y install *", "update *"]),
    (&["dotnet"], &["restore *"]),
];

/// Forms of the above that publish, or run some other command. They stay writes.
const PUBLISHING: &Table = &[
    // MSBuild takes any target or property, in any case, and more of them from an `@file`.
    (&["dotnet"], &["* [-/][tT]:*", "*[-/][tT]arget[: =]*", "*[pP]ublish*", "*[dD]eploy*", "*[pP]ush*", "* @*"]),
    (&["go"], &["*-exec[ =]*", "*-toolexec[ =]*"]),
    (&["bazel"], &["* --run_under*"]),
    (&["cargo"], &["nextest self *"]),
    // Arguments go to the project's script, which may be a packager such as electron-builder.
    (NODE, &["*build*publish*", "*build*deploy*", "*build*upload*", "*build*push*"]),
    (NODE, &["*build* -p always*", "*build* -p onTag*"]),
    // Dashboard modes and scripts submit to a CDash server.
    (&["ctest"], &["-[DMST]*", "* -[DMST]*", "*--dashboard*", "*--script*", "*--test-action*", "*--test-model*"]),
    (PYTHON_TOOL, &["pytest *--pastebin*"]),
];

/// Variables that say where a server listens or how a program prints, and not what it does.
const INCIDENTAL_VARIABLES: &str =
    "CI DEBUG FORCE_COLOR HOST LANG LC_ALL NO_COLOR PORT PYTHONUNBUFFERED RUST_BACKTRACE RUST_LOG TZ";

pub fn globs(line: &str) -> Globs {
    globs_of(&[BUILDS_AND_TESTS, SERVERS_AND_WATCHERS, INSTALLS], line)
}

pub fn publishing_globs(line: &str) -> Globs {
    globs_of(&[PUBLISHING], line)
}

/// Only those whose program the line mentions, since every event's process compiles them anew.
fn globs_of(tables: &[&Table], line: &str) -> Globs {
    let words: Vec<&str> = line.split(|c: char| c.is_whitespace() || "/;&|()'\"".contains(c)).collect();
    let is_mentioned =
        |text: &str| words.contains(&text.split(' ').next().unwrap_or(text).rsplit('/').next().unwrap_or(text));
    let mut globs = Vec::new();
    for (programs, uses) in tables.iter().copied().flatten() {
        for program in programs.iter().filter(|program| program.is_empty() || is_mentioned(program)) {
            let uses = uses.iter().filter(|rest| !program.is_empty() || is_mentioned(rest));
            globs
                .extend(uses.map(|rest| format!("{program} {rest}").trim().parse().expect("a built-in glob is valid")));
        }
    }
    Globs::Any(globs)
}

/// Whether the program is one of these, by itself or behind a wrapper that changes nothing.
pub fn includes(part: &Part) -> bool {
    let inner = part.wrapped.iter().filter(|wrapped| wrapped.unchanged).map(|wrapped| &wrapped.line);
    let lines: Vec<&String> = [&part.line].into_iter().chain(inner).collect();
    let fits = |globs: Globs| globs.iter().any(|glob| lines.iter().any(|line| glob.fits_line(line)));
    fits(globs(&part.line)) && !fits(publishing_globs(&part.line))
}

/// A line such as `PORT=3000 npm run dev > dev.log &`, which no glob for its programs speaks for.
pub fn is_dressed_up(command: &Command) -> bool {
    let is_incidental = |name: &String| INCIDENTAL_VARIABLES.split(' ').any(|known| known == name);
    let mut acting = command.parts.iter().filter(|part| !part.harmless).peekable();
    // What a harmless program prints into a file may be the very work, as in `cat a b > c`.
    let is_log = |file: &String| file.ends_with(".log") || file.ends_with(".out") || file.starts_with("/tmp/");
    command.writes_otherwise
        && !command.has_other_syntax
        && command.assigned.iter().all(is_incidental)
        && command.redirections.iter().all(|to| to.replaces && to.file.as_ref().is_some_and(is_log))
        && acting.peek().is_some()
        && acting.all(includes)
}
