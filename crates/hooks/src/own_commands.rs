//! Calls that only look at the ledger or settle a call. They are the way out of a hold, so nothing holds them.

use ledger_core::policy::shell::{Command, Part};
use ledger_core::protocol::{LedgerTool, Role};

use super::event::ToolUse;
use super::harness::Harness;
use super::project::Project;

const OWN: [&str; 7] = ["resolve", "query", "decisions", "status", "packet", "summary", "events"];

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

fn needs_a_person(word: &str) -> bool {
    word.parse().is_ok_and(|action| !Role::Agent.may_decide(action))
}

/// Whether one of the ledger's own commands may pass the harness's permission check.
///
/// That grants the whole line, so it must be this very program on this very ledger, and do nothing besides.
pub fn needs_no_permission(call: &ToolUse, project: &Project) -> bool {
    let Some(command) = Command::of_call(&call.tool, call.input, false) else { return false };
    let is_plain = |words: &[String]| {
        let names_other_ledger = |pair: &[String]| pair[0] == "--db" && !project.is_its_ledger(&pair[1]);
        let is_special = |word: &String| {
            needs_a_person(word) || ["--reveal", "--policy", "--db="].iter().any(|option| word.starts_with(option))
        };
        !words.iter().any(is_special) && !words.windows(2).any(names_other_ledger)
    };
    let is_granted = |part: &Part| match &part.words[..] {
        _ if !part.is_literal => false,
        [program, args @ ..] if program == "head" || program == "tail" => {
            args.iter().all(|arg| arg == "-n" || arg.parse::<i32>().is_ok())
        }
        [program, args @ ..] => super::project::is_this_program(program) && is_plain(args),
        [] => false,
    };
    command.parts.iter().all(is_granted)
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
