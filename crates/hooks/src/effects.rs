//! The built-in rules, and how far a write reaches.

use ledger_core::json::tokens::{as_text, member};
use ledger_core::model::{CallView, Effect};
use ledger_core::policy::shell::Command;
use ledger_core::policy::{Rule, Subject, Terms, reach};
use ledger_core::protocol::Context;

use super::event::ToolUse;
use super::harness::{self, Harness};
use super::project::Project;
use super::repeatable;

/// The rules for one call. Those with `ignore_fields` are the same for all calls of its tool, or these would be
/// fingerprinted again.
pub fn context(harness: &Harness, call: &ToolUse) -> Context {
    let (tools, tool, mut context) = (&harness.tools, &*call.tool, Context::default());
    let with_effect = |effect| Rule { effect: Some(effect), ..Rule::for_tool(tool) };
    let built_in = match tool {
        _ if tool == tools.shell => {
            let line = member(call.input, "command").and_then(as_text).unwrap_or_default();
            let repeatable = repeatable::globs(&line);
            let may_be_dressed_up = repeatable.iter().next().is_some() && line.contains(['>', '=']);
            let mut rules = vec![
                Rule { command: Some(repeatable::publishing_globs(&line)), ..with_effect(Effect::Write) },
                Rule { command: Some(repeatable), ..with_effect(Effect::Idempotent) },
            ];
            rules.retain(|rule| rule.command.iter().any(|globs| globs.iter().next().is_some()));
            if may_be_dressed_up && repeatable::is_dressed_up(&Command::of_line(&line)) {
                rules.push(with_effect(Effect::Idempotent));
            }
            rules
        }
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

/// What the rules on this machine say. It asks no ledger, and a broken policy counts as none.
pub fn terms(harness: &Harness, call: &ToolUse, project: Option<&Project>) -> Terms {
    let policy = project.and_then(|project| project.policy().ok()).unwrap_or_default();
    let context = context(harness, call);
    let rules = [&policy[..], &context.client.policy].concat();
    Terms::of(&Subject::new(&call.tool, call.input, false), &[&rules, &context.rules], by_arguments(call))
}

/// Whether the call may go on unrecorded.
pub fn only_reads(harness: &Harness, call: &ToolUse, project: Option<&Project>) -> bool {
    let terms = terms(harness, call, project);
    terms.effect() == Effect::Read && terms.approval.is_none()
}

/// Whether a write may have changed more than the workspace's files, in which a model can see it for itself.
pub fn reaches_beyond(call: &CallView, project: &Project) -> bool {
    let args = call.args.text();
    let is_outside = |names: &[&str]| {
        let mut paths = names.iter().filter_map(|name| as_text(member(args, name)?));
        paths.any(|path| !reach::is_inside(&path, &project.root))
    };
    match Command::of_call(&call.tool, args, false) {
        _ if call.effect == Effect::Once => true,
        _ if harness::is_local(&call.tool) => is_outside(&["file_path", "notebook_path"]),
        Some(command) => {
            is_outside(&["cwd", "dir_path"]) || !reach::stays_inside(&command, &project.root, repeatable::includes)
        }
        None => !reach::is_named_as_read(&call.tool),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effect(harness: &Harness, tool: &str, line: &str) -> Effect {
        let args = serde_json::json!({ "command": line }).to_string();
        terms(harness, &ToolUse { tool: tool.into(), input: &args, id: None, within: None }, None).effect()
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
            "cd web && PORT=3000 nohup npm start > /tmp/dev.log 2>&1 &",
            "npx tsc --watch",
            "pnpm add -D vitest && python3 -m pip install -r requirements.txt",
            "sudo apt-get install -y jq",
            "./gradlew test",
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
            "helm install app .",
            "npm start -- --send",
            "PUBLISH=1 npm run build",
            "npm test >> results.log",
            "npm test && cat a b > c",
            "CI=1 npm test && ./pay.sh",
            "CI=1 npm run build -- --publish always",
            "npm install $(./pay.sh) > a.log",
        ] {
            assert_eq!(effect(line), Effect::Write, "{line}");
        }
    }

    #[test]
    fn an_agent_that_may_be_remote_is_a_write() {
        assert_eq!(effect(&crate::gemini::HARNESS, "invoke_agent", ""), Effect::Write);
    }
}
