//! Refuses what a token's role does not allow.

use ledger_core::protocol::{Permission, Request};
use ledger_core::{Code, Error, Result};
use ledger_engine::store::tokens::Token;

pub fn request(token: &Token, request: &Request) -> Result<()> {
    token.role.may_ask(request).map_err(|what| forbidden(token, &what))
}

/// For the routes that stream, which are not in the table of operations.
pub fn operator_only(token: &Token, what: &str) -> Result<()> {
    if token.role.has(Permission::Operate) { Ok(()) } else { Err(forbidden(token, what)) }
}

/// For those that concern every job.
pub fn untied_only(token: &Token, what: &str) -> Result<()> {
    if token.tenancy.is_none() {
        return Ok(());
    }
    Err(Error::new(Code::Forbidden, format!("the token {} is tied to jobs, so it may not {what}", token.name))
        .hint("it concerns the whole ledger, so it needs a token without `--jobs`"))
}

fn forbidden(token: &Token, what: &str) -> Error {
    Error::new(Code::Forbidden, format!("the {} token {} may not {what}", token.role, token.name))
        .hint("ask an operator to do it")
}
