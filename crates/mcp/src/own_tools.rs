//! The two tools that the proxy adds. Neither approves anything.

use ledger_client::Client;
use ledger_core::json::tokens::member;
use ledger_core::model::Action;
use ledger_core::model::{Decider, Decision, RunStatus};
use ledger_core::protocol::{CallGet, CallResolve, JobPacket, Role, RunReconcile};
use ledger_core::render::text::listed;
use ledger_core::{Code, Error, Json, Result};
use serde_json::{Value, json};

use super::catalog::Catalog;
use super::jobs::Jobs;
use super::message::{Message, items, joined, replace, text_at};

pub const PACKET: &str = "ledger_packet";
pub const RESOLVE: &str = "ledger_resolve";
/// Those that settle a cut-off call.
const ACTIONS: [Action; 4] = [Action::Adopt, Action::Rerun, Action::Fail, Action::Skip];

fn definitions() -> [Value; 2] {
    let packet = json!({
        "name": PACKET,
        "description": "Shows the ledger's record of this server's tool calls: which were cut off and may have happened, \
            and which writes are already done. Read it after a crash, a restart or a timeout, before repeating a write.",
        "inputSchema": { "type": "object", "properties": {} },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    });
    let resolve = json!({
        "name": RESOLVE,
        "description": "Records what became of a tool call that was cut off. First check whether it took effect; \
            if you cannot tell, ask a person. It runs nothing, and cannot approve a call.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "idempotency_key": { "type": "string", "description": "The call's key, as the ledger gave it" },
                "action": {
                    "type": "string",
                    "enum": ACTIONS,
                    "description": "adopt: it happened. rerun: it did not, and may be made again. fail: it failed. skip: it is not needed.",
                },
                "reason": { "type": "string", "description": "What you checked, and what it showed" },
                "result": { "description": "With adopt: what the call would have returned, if you know it" },
            },
            "required": ["idempotency_key", "action", "reason"],
        },
        "annotations": { "readOnlyHint": false, "destructiveHint": false, "openWorldHint": false },
    });
    [packet, resolve]
}

/// The first page of `tools/list` with these tools added, unless the server has their names.
pub fn added_to(page: &Message, catalog: &Catalog) -> Option<String> {
    let tools = member(page.result?, "tools").filter(|tools| tools.starts_with('['))?;
    let own = definitions().map(|tool| tool.to_string());
    let own =
        own.iter().map(String::as_str).filter(|tool| text_at(tool, "name").is_some_and(|name| !catalog.lists(&name)));
    Some(replace(page.text, tools, &joined(items(Some(tools)).chain(own))))
}

/// This client's packet, then that of each job which another client left with calls cut off.
pub fn packet(client: &Client, jobs: &mut Jobs) -> Result<String> {
    let (own, run_id) = jobs.own(client)?;
    client.call(RunReconcile { run_id })?;
    let others = jobs.others(client)?.into_iter();
    let left =
        others.filter(|job| job.counts.in_doubt > 0 || job.counts.running > 0 && job.run.status != RunStatus::Running);
    let packets = [own].into_iter().chain(left.map(|job| job.run.job));
    let packets = packets.map(|job| Ok(client.call(JobPacket { job, ..JobPacket::default() })?.markdown));
    Ok(packets.collect::<Result<Vec<_>>>()?.join("\n"))
}

pub fn resolve(client: &Client, jobs: &Jobs, args: &Json) -> Result<Decision> {
    let decision: CallResolve = args.read()?;
    if !ACTIONS.contains(&decision.action) {
        let who = if Role::Agent.may_decide(decision.action) { "only `ledger resolve`" } else { "only a person" };
        return Err(Error::new(Code::Forbidden, format!("{who} can decide `{}`", decision.action))
            .hint(format!("this tool takes {}", listed(ACTIONS))));
    }
    let idempotency_key = decision.idempotency_key.clone();
    let call = client.call(CallGet { idempotency_key, reveal: false, max_value_chars: Some(1) })?.call;
    if !jobs.includes(&call.job) {
        return Err(Error::new(Code::Forbidden, "that call was not recorded by this server's proxy")
            .hint(format!("settle it with `{}`", client.audience.resolve(&call.idempotency_key, "ACTION"))));
    }
    let idempotency_key = call.idempotency_key.to_string();
    client.call(CallResolve { idempotency_key, by: Decider::Model, adapter: None, ..decision })
}
