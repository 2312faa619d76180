//! What the server has said about its tools.

use std::collections::HashMap;

use ledger_core::json::tokens::{member, member_at};
use ledger_core::model::Effect;

use super::message::{given, items, text_at};

struct Listed {
    effect: Effect,
    output_schema: Option<String>,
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
            let output_schema = given(tool, "outputSchema").map(str::to_owned);
            self.tools.insert(name.into_owned(), Listed { effect, output_schema });
        }
    }

    pub fn lists(&self, tool: &str) -> bool {
        self.tools.contains_key(tool)
    }

    pub fn effect(&self, tool: &str) -> Effect {
        self.tools.get(tool).map_or(Effect::Write, |listed| listed.effect)
    }

    pub fn output_schema(&self, tool: &str) -> Option<&str> {
        self.tools.get(tool)?.output_schema.as_deref()
    }
}
