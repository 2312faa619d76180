//! Answers as HTTP: a result as JSON, an error as problem+json.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use ledger_core::render::mask;
use ledger_core::render::text::one_line;
use ledger_core::{Code, Error};
use schemars::JsonSchema;
use serde::Serialize;

pub const JSON: &str = "application/json";
pub const PROBLEM_JSON: &str = "application/problem+json";

pub type HttpResult = Result<Response, Problem>;

/// An error as RFC 9457 has it, with the ledger's own members.
#[derive(Serialize, JsonSchema)]
pub struct Problem {
    status: u16,
    title: &'static str,
    /// The same as `message`.
    detail: String,
    #[serde(flatten)]
    error: Box<Error>,
}

impl Problem {
    fn new(status: StatusCode, error: Error) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { status: status.as_u16(), title, detail: error.message.clone(), error: error.into() }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).expect("it was made from one")
    }

    pub fn message(&self) -> &str {
        &self.detail
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = status_of(error.code);
        // A full queue is counted instead: a line for each would add to the load.
        if status.is_server_error() && error.code != Code::Busy {
            log(&error);
        }
        Self::new(status, error)
    }
}

pub fn log(error: &Error) {
    tracing::error!("{} [{}]", one_line(&mask::text(&error.message), 1000), error.code);
}

fn status_of(code: Code) -> StatusCode {
    use Code::*;
    match code {
        code if code.is_refusal() => StatusCode::CONFLICT,
        KeyConflict | WrongStatus | ResultTooLarge | RequestConflict | Ambiguous | AlreadyExists => {
            StatusCode::CONFLICT
        }
        InvalidJson | InvalidRequest | InvalidParams | InvalidPlan | InvalidBundle | NewerFormat | ProtocolMismatch => {
            StatusCode::BAD_REQUEST
        }
        NotFound | UnknownMethod => StatusCode::NOT_FOUND,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Unauthorized => StatusCode::UNAUTHORIZED,
        Forbidden => StatusCode::FORBIDDEN,
        NeedsEvidence => StatusCode::PRECONDITION_REQUIRED,
        Busy | Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        with_status(self.status(), typed(PROBLEM_JSON, encode(&self)))
    }
}

/// Also adds the header that the status calls for.
pub fn with_status(status: StatusCode, mut response: Response) -> Response {
    *response.status_mut() = status;
    response.headers_mut().extend(match status {
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
        _ => None,
    });
    response
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data has a JSON form")
}

pub fn json(value: &impl Serialize) -> Response {
    typed(JSON, encode(value))
}

/// A body that no cache keeps and no browser takes for another type.
pub fn typed(content_type: &'static str, body: impl Into<axum::body::Body>) -> Response {
    let mut response = Response::new(body.into());
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

const WHERE_TO_LOOK: &str = "operations are POST /v1/<method>, and /openapi.json lists them";

pub async fn no_such_path() -> Problem {
    Error::new(Code::NotFound, "the service has no such path").hint(WHERE_TO_LOOK).into()
}

pub async fn wrong_verb(verb: axum::http::Method) -> Problem {
    let error = Error::new(Code::InvalidRequest, format!("that path does not take {verb}")).hint(WHERE_TO_LOOK);
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, error)
}
