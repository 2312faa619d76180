//! The page's files, and signing in to it.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::{CONTENT_SECURITY_POLICY, LOCATION, REFERRER_POLICY, SET_COOKIE, X_FRAME_OPTIONS};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use ledger_core::model::Action;
use serde::Deserialize;
use serde_json::json;
use strum::VariantArray;

use super::auth::{Caller, require_same_origin};
use super::problem::{self, HttpResult, Problem};
use super::{Service, Shared, page};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const FORM_BYTES: usize = 1024;

pub fn routes() -> Router<Arc<Service>> {
    let routes = Router::new()
        .route("/login", get(follow_link).post(submit_form))
        .route("/login.css", get(async || file("text/css; charset=utf-8", include_str!("signin.css"))))
        .route("/login.js", get(async || file("text/javascript; charset=utf-8", include_str!("signin.js"))))
        .route("/logout", post(sign_out))
        .route("/session", get(session));
    page::ASSETS.iter().fold(routes, |routes, &(path, content_type, text)| {
        let serve = async move |caller: Result<Caller, Problem>| match caller {
            Ok(_) => file(content_type, text),
            Err(problem) => form(&problem, false),
        };
        routes.route(path, get(serve))
    })
}

fn file(content_type: &'static str, text: impl Into<Body>) -> Response {
    let guards = [(CONTENT_SECURITY_POLICY, POLICY), (X_FRAME_OPTIONS, "DENY"), (REFERRER_POLICY, "same-origin")];
    (guards, problem::typed(content_type, text)).into_response()
}

/// The messages shown are the service's own, and never hold what the caller sent.
fn form(problem: &Problem, tried: bool) -> Response {
    let explain = tried || problem.status() != StatusCode::UNAUTHORIZED;
    let fault = if explain { format!("Not signed in: {}.", problem.message()) } else { String::new() };
    let html = include_str!("signin.html").replace("{fault}", &fault);
    problem::with_status(problem.status(), file("text/html; charset=utf-8", html))
}

async fn follow_link(State(service): Shared, uri: Uri) -> Response {
    sign_in(&service, token_in(&uri)).await
}

async fn submit_form(State(service): Shared, headers: HeaderMap, body: Body) -> HttpResult {
    require_same_origin(&headers)?;
    // A form is encoded as a query is.
    let parse = |bytes: &[u8]| Ok(Uri::try_from([b"/?", bytes].concat()).ok().as_ref().and_then(token_in));
    let (secret, _room) = service.bodies.read(body, FORM_BYTES, parse).await?;
    Ok(sign_in(&service, secret).await)
}

fn token_in(uri: &Uri) -> Option<String> {
    #[derive(Deserialize)]
    struct Fields {
        token: String,
    }
    Query::<Fields>::try_from_uri(uri).ok().map(|fields| fields.token.trim().to_owned())
}

async fn sign_in(service: &Service, secret: Option<String>) -> Response {
    match service.dispatcher.in_time(service.gate.admit(secret.as_deref().unwrap_or_default())).await {
        // The redirect also takes the token out of the address bar.
        Ok(_) => {
            let headers = [(SET_COOKIE, service.gate.cookie(secret.as_deref())), (LOCATION, "/".to_owned())];
            (StatusCode::SEE_OTHER, headers, file("text/plain", "")).into_response()
        }
        Err(error) => {
            service.metrics.turned_away(&error);
            form(&error.into(), secret.is_some())
        }
    }
}

async fn sign_out(State(service): Shared, headers: HeaderMap) -> HttpResult {
    require_same_origin(&headers)?;
    Ok(([(SET_COOKIE, service.gate.cookie(None))], problem::json(&json!({}))).into_response())
}

async fn session(caller: Caller) -> Response {
    let (signer, Caller(token)) = (caller.signer(), caller);
    let role = token.role;
    let may_decide: Vec<_> = Action::VARIANTS.iter().filter(|&&action| role.may_decide(action)).collect();
    problem::json(
        &json!({ "name": token.name, "signer": signer, "role": role, "may_decide": may_decide, "may_reveal": role.may_reveal() }),
    )
}
