//! The built-in rules, and the calls that stand outside all rules.

use ledger_core::model::Effect;
use ledger_core::policy::shell::{Command, Part};
use ledger_core::policy::{Globs, Rule, Subject, Terms};
use ledger_core::protocol::Context;

use super::event::ToolUse;
use super::harness::Harness;
use super::place::Place;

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

/// The rules for one tool. They are the same at every event, or its calls would be fingerprinted again.
pub fn context(harness: &Harness, tool: &str) -> Context {
    let (tools, mut context) = (&harness.tools, Context::default());
    let with_effect = |effect| Rule { effect: Some(effect), ..Rule::for_tool(tool) };
    let built_in = match tool {
        _ if tool == tools.shell => Some(Rule { command: Some(build_commands()), ..with_effect(Effect::Idempotent) }),
        _ if tools.reads.contains(&tool) => Some(with_effect(Effect::Read)),
        _ if tools.idempotent.contains(&tool) => Some(with_effect(Effect::Idempotent)),
        _ => None,
    };
    context.client.policy = Vec::from_iter(built_in).into();
    let ignore_fields: Vec<String> = (tools.incidental)(tool).iter().map(|&field| field.to_owned()).collect();
    if !ignore_fields.is_empty() {
        context.rules = vec![Rule { ignore_fields, ..Rule::for_tool(tool) }].into();
    }
    context
}

fn build_commands() -> Globs {
    let lines = BUILDS_AND_TESTS.iter().flat_map(|(programs, uses)| {
        programs.iter().flat_map(|program| uses.iter().map(move |rest| format!("{program} {rest}")))
    });
    Globs::Any(lines.map(|line| line.trim().parse().expect("the built-in globs are valid")).collect())
}

/// Whether the call may go on unrecorded. It asks no ledger, and a broken policy counts as none.
pub fn only_reads(harness: &Harness, call: &ToolUse, place: Option<&Place>) -> bool {
    let policy = place.and_then(|place| place.policy().ok()).unwrap_or_default();
    let rules = [&policy[..], &context(harness, &call.tool).client.policy].concat();
    let terms = Terms::of(&Subject::new(&call.tool, call.input, false), &[&rules], None);
    terms.effect() == Effect::Read && !terms.approval
}

/// A call that only looks at the ledger or settles a call. It is the way out of a hold, so nothing holds it.
pub enum OwnCommand {
    Approves,
    Other,
}

pub fn own_command(harness: &Harness, call: &ToolUse) -> Option<OwnCommand> {
    let is_proxy_tool = |name| call.tool.strip_suffix(name).is_some_and(|server: &str| server.ends_with('_'));
    if call.tool.starts_with("mcp_") && ["ledger_packet", "ledger_resolve"].into_iter().any(is_proxy_tool) {
        return Some(OwnCommand::Other);
    }
    const OWN: [&str; 5] = ["resolve", "query", "status", "packet", "events"];
    let names = super::place::own_names();
    let mentions = |words: &[&str]| words.iter().any(|word| call.input.contains(word));
    if call.tool != harness.tools.shell || !mentions(&names.each_ref().map(String::as_str)) || !mentions(&OWN) {
        return None;
    }
    let command = Command::of_call(&call.tool, call.input, false)?;
    let words = |part: &Part| -> Vec<String> {
        if names.contains(&part.program) { from_subcommand(&part.words).to_vec() } else { Vec::new() }
    };
    let acting: Vec<Vec<String>> = command.parts.iter().filter(|part| !part.harmless).map(words).collect();
    let approves = |words: &Vec<String>| {
        words.first().is_some_and(|verb| verb == "resolve")
            && words.windows(2).any(|pair| pair[1] == "approve" && pair[0] != "--reason")
    };
    if acting.iter().any(approves) {
        return Some(OwnCommand::Approves);
    }
    let all_own = acting.iter().all(|words| words.first().is_some_and(|verb| OWN.contains(&&**verb)));
    (all_own && !acting.is_empty() && !command.writes_otherwise).then_some(OwnCommand::Other)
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
