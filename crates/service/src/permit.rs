//! What each role may ask for.

use ledger_core::model::Action;
use ledger_core::protocol::{Access, Request};
use ledger_core::{Code, Error, Result};
use ledger_engine::store::tokens::{Role, Token};

pub fn request(token: &Token, request: &Request) -> Result<()> {
    let method = request.method();
    match (token.role, method.access()) {
        (Role::Operator, _) => Ok(()),
        (_, Access::Administer) | (Role::Auditor, Access::Write | Access::WriteLightly | Access::ReadExact) => {
            Err(forbidden(token, &format!("call {method}")))
        }
        _ => operators_part(request).map_or(Ok(()), |deed| Err(forbidden(token, deed))),
    }
}

pub fn operator_only(token: &Token, deed: &str) -> Result<()> {
    if token.role == Role::Operator { Ok(()) } else { Err(forbidden(token, deed)) }
}

/// What in an otherwise open request needs an operator.
fn operators_part(request: &Request) -> Option<&'static str> {
    let reveals = match request {
        Request::RunStart(start) => return start.force.then_some("force a start"),
        Request::CallResolve(resolve) => {
            let judges = matches!(resolve.action, Action::Approve | Action::Deny | Action::Same);
            return judges.then_some("decide a call that awaits approval");
        }
        Request::CallQuery(op) => op.reveal,
        Request::CallGet(op) => op.reveal,
        Request::JobGet(op) => op.reveal,
        Request::JobPacket(op) => op.reveal,
        Request::CheckpointGet(op) => op.reveal,
        Request::TranscriptRepair(op) => op.reveal,
        _ => false,
    };
    reveals.then_some("reveal secrets")
}

fn forbidden(token: &Token, deed: &str) -> Error {
    Error::new(Code::Forbidden, format!("the {} token {} may not {deed}", token.role, token.name))
        .hint("ask an operator to do it")
}

#[cfg(test)]
mod tests {
    use ledger_core::Json;
    use ledger_core::protocol::{Envelope, Method};
    use serde_json::{Value, json};
    use strum::VariantArray;

    use super::*;

    /// So that an operation which gains `reveal` or `force` cannot be forgotten here.
    #[test]
    fn every_reveal_and_force_in_the_table_needs_an_operator() {
        let mut guarded = 0;
        for method in Method::VARIANTS {
            let schema = method.schemas(&mut schemars::SchemaGenerator::default()).0.to_value();
            for flag in ["reveal", "force"].into_iter().filter(|flag| schema["properties"].get(flag).is_some()) {
                let required = schema["required"].as_array().into_iter().flatten();
                let sample = |name| match name {
                    "format" => json!("openai"),
                    "messages" => json!([]),
                    _ => json!("x"),
                };
                let mut params: Value = required.filter_map(Value::as_str).map(|name| (name, sample(name))).collect();
                params[flag] = json!(true);
                let envelope = Envelope::parse(method.into(), Json::plain(&params).read().unwrap()).unwrap();
                assert!(operators_part(&envelope.request).is_some(), "{method} with {flag}");
                guarded += 1;
            }
        }
        assert!(guarded >= 6);
    }
}
