//! What the server has said about its tools.

use std::collections::HashMap;

use ledger_core::json::tokens::{member, member_at};
use ledger_core::model::Effect;

use super::message::{given, items, text_at};
use super::routing::{self, HeaderParameter};

struct Listed {
    effect: Effect,
    /// It says that it reaches nothing beyond its own machine.
    local: bool,
    output_schema: Option<String>,
    header_parameters: Vec<HeaderParameter>,
}

#[derive(Default)]
pub struct Catalog {
    tools: HashMap<String, Listed>,
    /// Asking for the list again would add nothing.
    pub complete: bool,
}

impl Catalog {
    /// Takes one page of `tools/list`.
    pub fn learn(&mut self, page: &str) {
        for tool in items(member(page, "tools")) {
            let Some(name) = text_at(tool, "name") else { continue };
            let effect =
                match ["annotations.readOnlyHint", "annotations.idempotentHint"].map(|hint| member_at(tool, hint)) {
                    [Some("true"), _] => Effect::Read,
                    [_, Some("true")] => Effect::Idempotent,
                    _ => Effect::Write,
                };
            let local = member_at(tool, "annotations.openWorldHint") == Some("false");
            let output_schema = given(tool, "outputSchema").map(str::to_owned);
            let header_parameters = routing::parameters(given(tool, "inputSchema").unwrap_or_default());
            self.tools.insert(name.into_owned(), Listed { effect, local, output_schema, header_parameters });
        }
    }

    pub fn lists(&self, tool: &str) -> bool {
        self.tools.contains_key(tool)
    }

    pub fn effect(&self, tool: &str) -> Effect {
        self.tools.get(tool).map_or(Effect::Write, |listed| listed.effect)
    }

    pub fn is_local(&self, tool: &str) -> bool {
        self.tools.get(tool).is_some_and(|listed| listed.local)
    }

    pub fn header_parameters(&self, tool: &str) -> &[HeaderParameter] {
        self.tools.get(tool).map_or(&[], |listed| &listed.header_parameters)
    }

    pub fn output_schema(&self, tool: &str) -> Option<&str> {
        self.tools.get(tool)?.output_schema.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_a_write_to_the_open_world_unless_it_says_otherwise() {
        let mut catalog = Catalog::default();
        catalog.learn(
            r#"{"tools":[{"name":"plain"},{"name":"look","annotations":{"readOnlyHint":true,"idempotentHint":true}},
                {"name":"put","annotations":{"idempotentHint":true,"openWorldHint":false}}]}"#,
        );
        let found = ["plain", "look", "put", "unlisted"].map(|tool| (catalog.effect(tool), catalog.is_local(tool)));
        assert_eq!(
            found,
            [(Effect::Write, false), (Effect::Read, false), (Effect::Idempotent, true), (Effect::Write, false)]
        );
    }
}
