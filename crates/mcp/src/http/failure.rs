//! What was seen of a request that got no answer from the server itself. The core judges it.

use ledger_core::json::tokens::member;
use ledger_core::model::Observed;
use ledger_core::render::text::one_line;
use ureq::http::StatusCode;

use crate::message::given;
use crate::outcome::{self, Outcome};

/// JSON-RPC's own. With an HTTP error, the SDKs use the others for sessions and headers, not for their usual meanings.
const STANDARD_CODES: std::ops::RangeInclusive<i64> = -32700..=-32600;
const QUOTED_CHARS: usize = 300;

/// No byte of the message has left this process.
pub fn unsent(why: &str) -> Outcome {
    Outcome::without_result(Observed { never_started: true, ..Observed::default() }, &format!("not sent: {why}"))
}

/// An HTTP error. One with a JSON-RPC error in its body reaches the client as that error.
pub fn refused(status: StatusCode, body: &str, advice: Option<&str>) -> Outcome {
    let error =
        given(body, "error").filter(|error| member(error, "code").is_some_and(|code| code.parse::<i64>().is_ok()));
    let mut outcome = match error {
        Some(error) => Outcome::of(None, Some(error)),
        None => {
            let why = format!("the server answered HTTP {status} {}", one_line(body, QUOTED_CHARS));
            Outcome::without_result(Observed::default(), why.trim_end())
        }
    };
    if let Some(observed) = &mut outcome.observed {
        observed.http_status = Some(status.as_u16().into());
        observed.rpc_code = observed.rpc_code.filter(|code| status.is_client_error() && STANDARD_CODES.contains(code));
    }
    if let (Some(advice), Err(error)) = (advice, &mut outcome.value) {
        *error = outcome::kept(&outcome::error_with_notice(error.text(), advice));
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_counts_only_where_it_says_that_the_request_was_rejected() {
        for (status, code, reported) in [(400, -32602, Some(-32602)), (404, -32001, None), (502, -32602, None)] {
            let body = format!(r#"{{"id":null,"error":{{"code":{code},"message":"no"}}}}"#);
            let observed = refused(StatusCode::from_u16(status).unwrap(), &body, None).observed.unwrap();
            assert_eq!((observed.http_status, observed.rpc_code), (Some(status.into()), reported));
        }
    }
}
