//! The built-in rules, and the calls that stand outside all rules.

use ledger_core::json::tokens::{as_text, member};
use ledger_core::model::Effect;
use ledger_core::policy::shell::{Command, Part};
use ledger_core::policy::{Globs, Rule, Subject, Terms};
use ledger_core::protocol::{Context, LedgerTool, Role};

use super::event::ToolUse;
use super::harness::Harness;
use super::project::Project;

/// Safe to repeat. A program that takes a list of goals is spelled out whole: `make test deploy` is no test.
const BUILDS_AND_TESTS: &[(&[&str], &[&str])] = &[
    (&["cargo"], &["build *", "check *", "test *", "nextest *", "clippy *", "fmt *", "doc *", "bench *"]),
    (&["go"], &["build *", "test *", "vet *", "fmt *"]),
    (&["npm", "pnpm", "yarn", "bun"], &["test *", "run test *", "run build *", "run lint *", "run typecheck *"]),
    (&["npm"], &["ci", "install"]),
    (&["pnpm", "yarn"], &["build *", "lint *", "install"]),
    (&["", "npx"], &["tsc *", "jest *", "vitest *", "eslint *", "prettier *"]),
    (&["", "python -m", "python3 -m", "uv run"], &["pytest *", "mypy *", "ruff *"]),
    (&["python -m", "python3 -m"], &["unittest *"]),
    (&["make"], &["", "-j", "-j[0-9]", "-j[0-9][0-9]", "all", "build", "test", "check", "lint"]),
    (&["mvn", "./mvnw"], &["compile", "test", "package", "verify"]),
    (&["gradle", "./gradlew"], &["build", "test", "check"]),
    (&["dotnet", "swift", "bazel"], &["build *", "test *"]),
    (&[""], &["ctest *", "rspec *", "bundle exec rspec *"]),
];

/// Development servers, which are stopped and started all day.
const SERVERS: &[(&[&str], &[&str])] = &[
    (&["npm", "pnpm", "yarn", "bun"], &["run dev *"]),
    (&["pnpm", "yarn"], &["dev *"]),
    (&["", "npx"], &["vite", "vite dev *", "next dev *"]),
    (&["python", "python3"], &["-m http.server *", "manage.py runserver *"]),
    (&["", "python -m", "python3 -m", "uv run"], &["uvicorn *", "flask run *"]),
];

/// Forms of the above that publish, or run some other command. They stay writes.
const PUBLISHING: &[(&[&str], &[&str])] = &[
    // MSBuild takes any target or property, in any case, and more of them from an `@file`.
    (&["dotnet"], &["* [-/][tT]:*", "*[-/][tT]arget[: =]*", "*[pP]ublish*", "*[dD]eploy*", "*[pP]ush*", "* @*"]),
    (&["go"], &["*-exec[ =]*", "*-toolexec[ =]*"]),
    (&["bazel"], &["* --run_under*"]),
    (&["cargo"], &["nextest self *"]),
    // Arguments go to the project's script, which may be a packager such as electron-builder.
    (&["npm", "pnpm", "yarn", "bun"], &["*build*publish*", "*build*deploy*", "*build*upload*", "*build*push*"]),
    (&["npm", "pnpm", "yarn", "bun"], &["*build* -p always*", "*build* -p onTag*"]),
    // Dashboard modes and scripts submit to a CDash server.
    (&["ctest"], &["-[DMST]*", "* -[DMST]*", "*--dashboard*", "*--script*", "*--test-action*", "*--test-model*"]),
    (&["", "python -m", "python3 -m", "uv run"], &["pytest *--pastebin*"]),
];

/// The rules for one tool. They are the same at every event, or its calls would be fingerprinted again.
pub fn context(harness: &Harness, tool: &str) -> Context {
    let (tools, mut context) = (&harness.tools, Context::default());
    let with_effect = |effect| Rule { effect: Some(effect), ..Rule::for_tool(tool) };
    let built_in = match tool {
        _ if tool == tools.shell => vec![
            Rule { command: Some(globs(PUBLISHING)), ..with_effect(Effect::Write) },
            Rule { command: Some(globs(&[BUILDS_AND_TESTS, SERVERS].concat())), ..with_effect(Effect::Idempotent) },
        ],
        _ if tools.reads.contains(&tool) => vec![with_effect(Effect::Read)],
        _ if tools.idempotent.contains(&tool) => vec![with_effect(Effect::Idempotent)],
        _ => Vec::new(),
    };
    context.client.policy = built_in.into();
    let ignore_fields: Vec<String> = (tools.incidental)(tool).iter().map(|&field| field.to_owned()).collect();
    if !ignore_fields.is_empty() {
        context.rules = vec![Rule { ignore_fields, ..Rule::for_tool(tool) }].into();
    }
    context
}

/// The effect that a call's arguments give it. No hook sees the calls of a remote subagent, so starting one is a write.
pub fn by_arguments(call: &ToolUse) -> Option<Effect> {
    let is_remote = || member(call.input, "isolation").and_then(as_text).is_some_and(|mode| mode == "remote");
    (matches!(&*call.tool, "Agent" | "Task") && is_remote()).then_some(Effect::Write)
}

fn globs(table: &[(&[&str], &[&str])]) -> Globs {
    let lines = table.iter().flat_map(|(programs, uses)| {
        programs.iter().flat_map(|program| uses.iter().map(move |rest| format!("{program} {rest}")))
    });
    Globs::Any(lines.map(|line| line.trim().parse().expect("the built-in globs are valid")).collect())
}

/// Whether the call may go on unrecorded. It asks no ledger, and a broken policy counts as none.
pub fn only_reads(harness: &Harness, call: &ToolUse, project: Option<&Project>) -> bool {
    let policy = project.and_then(|project| project.policy().ok()).unwrap_or_default();
    let rules = [&policy[..], &context(harness, &call.tool).client.policy].concat();
    let terms = Terms::of(&Subject::new(&call.tool, call.input, false), &[&rules], None);
    terms.effect() == Effect::Read && terms.approval.is_none()
}

/// A call that only looks at the ledger or settles a call. It is the way out of a hold, so nothing holds it.
#[derive(Debug, PartialEq)]
pub enum OwnCommand {
    Approves,
    /// The model's decision would go on record as a person's.
    DecidesAsPerson,
    Other,
}

pub fn own_command(harness: &Harness, call: &ToolUse) -> Option<OwnCommand> {
    let is_proxy_tool =
        |name: LedgerTool| call.tool.strip_suffix(<&str>::from(name)).is_some_and(|server: &str| server.ends_with('_'));
    if call.tool.starts_with("mcp_") && LedgerTool::ALL.into_iter().any(is_proxy_tool) {
        return Some(OwnCommand::Other);
    }
    const OWN: [&str; 6] = ["resolve", "query", "decisions", "status", "packet", "events"];
    let names = super::project::own_names();
    let mentions = |words: &[&str]| words.iter().any(|word| call.input.contains(word));
    if call.tool != harness.tools.shell || !mentions(&names.each_ref().map(String::as_str)) || !mentions(&OWN) {
        return None;
    }
    let command = Command::of_call(&call.tool, call.input, false)?;
    let words = |part: &Part| -> Vec<String> {
        if names.contains(&part.program) { from_subcommand(&part.words).to_vec() } else { Vec::new() }
    };
    let acting: Vec<Vec<String>> = command.parts.iter().filter(|part| !part.harmless).map(words).collect();
    let needs_a_person = |word: &str| word.parse().is_ok_and(|action| !Role::Agent.may_decide(action));
    let approves = |words: &[String]| {
        words.first().is_some_and(|verb| verb == "resolve")
            && words.windows(2).any(|pair| needs_a_person(&pair[1]) && pair[0] != "--reason")
    };
    let wrapped = command.parts.iter().flat_map(|part| &part.wrapped).map(|wrapped| &wrapped.words);
    let wrapped = wrapped.filter(|words| words.first().is_some_and(|program| names.contains(program)));
    let lines: Vec<&[String]> =
        acting.iter().map(Vec::as_slice).chain(wrapped.map(|words| from_subcommand(words))).collect();
    if lines.iter().any(|words| approves(words)) {
        return Some(OwnCommand::Approves);
    }
    if lines.iter().any(|words| decides_as_person(words)) && !call.input.contains("LEDGER_DECIDER=model") {
        return Some(OwnCommand::DecidesAsPerson);
    }
    let all_own = acting.iter().all(|words| words.first().is_some_and(|verb| OWN.contains(&&**verb)));
    (all_own && !acting.is_empty() && !command.writes_otherwise).then_some(OwnCommand::Other)
}

/// Without a reason, the command decides nothing.
fn decides_as_person(words: &[String]) -> bool {
    let names_model = words.windows(2).any(|pair| pair == ["--by", "model"] || pair[1] == "--by=model");
    words.first().is_some_and(|verb| verb == "resolve")
        && words.iter().any(|word| word.starts_with("--reason"))
        && !names_model
}

/// A `ledger` command line without the program and its global options.
fn from_subcommand(words: &[String]) -> &[String] {
    let mut rest = words.get(1..).unwrap_or_default();
    while let Some(option) = rest.first().filter(|word| word.starts_with('-')) {
        let length = if matches!(option.as_str(), "--db" | "--policy") { 2 } else { 1 };
        rest = rest.get(length..).unwrap_or_default();
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effect(harness: &Harness, tool: &str, line: &str) -> Effect {
        let args = serde_json::json!({ "command": line }).to_string();
        Terms::of(&Subject::new(tool, &args, false), &[&context(harness, tool).client.policy], None).effect()
    }

    #[test]
    fn a_build_that_publishes_is_a_write() {
        let effect = |line| effect(&crate::claude::HARNESS, "Bash", line);
        for line in [
            "dotnet build -c Release",
            "timeout 600 cargo bench",
            "go build ./...",
            "ctest -j4",
            "yarn build",
            "npm run dev",
        ] {
            assert_eq!(effect(line), Effect::Idempotent, "{line}");
        }
        for line in [
            "dotnet build /t:Publish",
            "timeout 600 dotnet build -T:Ship",
            "dotnet build -p:DeployOnBuild=true",
            "dotnet test @more.rsp",
            "go test -exec ./upload.sh",
            "bazel test --run_under=./upload.sh //...",
            "npm run build && npm publish",
            "npm run build:deploy",
            "npm run dev:seed",
            "npm run build -- --publish always",
            "ctest -D Nightly",
            "pytest --pastebin=all",
            "make test deploy",
            "./cargo test",
        ] {
            assert_eq!(effect(line), Effect::Write, "{line}");
        }
    }

    #[test]
    fn a_model_decides_in_its_own_name_and_never_approves() {
        use OwnCommand::*;
        for (line, expected) in [
            ("ledger resolve 3f9a adopt --by model --reason ok", Some(Other)),
            ("ledger --db a.db resolve --by=model 3f9a skip --reason 'no need to approve'", Some(Other)),
            ("ledger resolve --help", Some(Other)),
            ("cd sub && ledger query | head", Some(Other)),
            ("ledger resolve 3f9a adopt --reason '--by model'", Some(DecidesAsPerson)),
            ("timeout 5 ledger resolve 3f9a rerun --by person --reason=ok", Some(DecidesAsPerson)),
            ("ledger resolve 3f9a approve --by model --reason ok", Some(Approves)),
            ("ledger status && rm x", None),
        ] {
            let input = serde_json::json!({ "command": line }).to_string();
            let call = ToolUse { tool: "Bash".into(), input: &input, id: None, within: None };
            assert_eq!(own_command(&crate::claude::HARNESS, &call), expected, "{line}");
        }
    }

    #[test]
    fn an_agent_that_may_be_remote_is_a_write() {
        assert_eq!(effect(&crate::gemini::HARNESS, "invoke_agent", ""), Effect::Write);
    }
}
