use tool_ledger::{Error, Result};

use crate::args::Options;

#[derive(clap::Args)]
pub struct McpArgs {}

impl McpArgs {
    pub fn run(self, _: &Options) -> Result<u8> {
        Err(Error::invalid("this command is not built yet"))
    }
}
