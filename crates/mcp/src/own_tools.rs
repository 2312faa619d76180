//! The ledger's own tools, which the proxy adds to the server's. The core defines and answers them.

use ledger_client::Client;
use ledger_core::Result;
use ledger_core::json::tokens::member;
use ledger_core::protocol::{LedgerTool, ToolAnswer, ToolDefinition, ToolsCall};
use ledger_core::render::ledger_tools;
use serde_json::json;

use super::catalog::Catalog;
use super::jobs::Jobs;
use super::message::{Message, ToolCall, items, joined, replace};

fn listing(tool: &ToolDefinition) -> String {
    let annotations = json!({ "readOnlyHint": tool.read_only, "destructiveHint": false, "openWorldHint": false });
    json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.input_schema, "annotations": annotations }).to_string()
}

/// The first page of `tools/list` with these tools added, unless the server has their names.
pub fn added_to(page: &Message, catalog: &Catalog) -> Option<String> {
    let tools = member(page.result?, "tools").filter(|tools| tools.starts_with('['))?;
    let own: Vec<String> =
        ledger_tools::definitions().iter().filter(|tool| !catalog.lists(tool.name.into())).map(listing).collect();
    Some(replace(page.text, tools, &joined(items(Some(tools)).chain(own.iter().map(String::as_str)))))
}

pub fn answer(client: &Client, jobs: &mut Jobs, name: LedgerTool, call: &ToolCall) -> Result<ToolAnswer> {
    let (_, run_id) = jobs.own(client)?;
    let peers = jobs.peers(client)?;
    client.call_with(ToolsCall { run_id, name, args: call.args.clone(), peers }, jobs.context(), None)
}
