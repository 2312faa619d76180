//! Serves the scratch ledger as `ledger serve` would, so that every client can reach it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use ledger_client::wire::{Batch, BatchAnswer, BatchAnswers};
use ledger_core::limits::MESSAGE_BYTES;
use ledger_core::protocol::{Envelope, Reply};
use ledger_core::rules::wait::Wait;
use ledger_core::{Code, Error, Json, Result};
use ledger_engine::clock;
use ledger_service::Problem;
use parking_lot::Mutex;

use crate::scratch::Scratch;

/// Well within the time for which a client waits for an answer.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const BETWEEN_LOOKS: Duration = Duration::from_millis(25);

pub type Shared = Arc<Mutex<Scratch>>;

pub fn routes(scratch: Shared, token: &str) -> Router {
    let routes = Router::new().route("/v1/{method}", post(perform));
    routes.layer(DefaultBodyLimit::max(MESSAGE_BYTES)).with_state((scratch, token.to_owned()))
}

async fn perform(
    State((scratch, token)): State<(Shared, String)>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Problem> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    if bearer.map(|(_, secret)| secret.trim()) != Some(&token) {
        return Err(Error::new(Code::Unauthorized, "the token is not the drill's").hint("send $LEDGER_TOKEN").into());
    }
    let body = Json::parse(String::from_utf8_lossy(&body))?;
    let answer = if method == "batch" {
        let Batch { requests } = body.read()?;
        let batch = requests.iter().map(|request| Envelope::parse(&request.method, request.params.read()?));
        let answer =
            |reply: Result<Reply>| reply.map_or_else(BatchAnswer::Error, |it| BatchAnswer::Result(Json::plain(&it)));
        let replies = replies(&scratch, batch.collect::<Result<_>>()?).await;
        Json::plain(&BatchAnswers { answers: replies.into_iter().map(answer).collect() })
    } else {
        let envelope = Envelope::parse(&method, body.read()?)?;
        Json::plain(&reply_after_wait(&scratch, envelope).await?)
    };
    Ok(([(CONTENT_TYPE, "application/json")], answer.text().to_owned()).into_response())
}

async fn reply_after_wait(scratch: &Shared, mut envelope: Envelope) -> Result<Reply> {
    let (mut wait, began) = (Wait::take_from(&mut envelope.request), Instant::now());
    if let Some(wait) = &mut wait {
        wait.shorten_to(LONGEST_WAIT);
    }
    loop {
        let mut reply = replies(scratch, vec![envelope.clone()]).await.remove(0);
        let pause = |wait: &mut Wait| wait.next_pause(&mut envelope.request, &mut reply, began.elapsed(), clock::now());
        match wait.as_mut().and_then(pause) {
            Some(pause) => tokio::time::sleep(pause.min(BETWEEN_LOOKS)).await,
            None => return reply,
        }
    }
}

/// At the kill point this never returns.
async fn replies(scratch: &Shared, batch: Vec<Envelope>) -> Vec<Result<Reply>> {
    let replies = scratch.lock().answer(batch);
    match replies {
        Some(replies) => replies,
        None => std::future::pending().await,
    }
}
