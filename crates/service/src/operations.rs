//! `POST /v1/<method>` and `POST /v1/batch`.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;
use ledger_client::wire::{BATCH_REQUESTS, Batch, BatchAnswer, BatchAnswers};
use ledger_core::limits::{MESSAGE_BYTES, VALUE_BYTES};
use ledger_core::protocol::{Access, Authority, Envelope, ExactRead, LoggedRead, Method, Permission, Reply, Request};
use ledger_core::rules::wait::Wait;
use ledger_core::{Error, Json, Result};
use ledger_engine::database::Backend;
use ledger_engine::store::tokens::Token;
use serde_json::value::RawValue;

use super::auth::Caller;
use super::bodies::{Room, parse_json};
use super::dispatch::Lane;
use super::problem::{HttpResult, encode};
use super::{Service, Shared, permit};

/// A value, and room for all that comes with it.
const ORDINARY_BYTES: usize = VALUE_BYTES + VALUE_BYTES / 4;
const LEASE_SECONDS: f64 = 60.0;

pub async fn one(State(service): Shared, Caller(token): Caller, uri: Uri, body: Body) -> HttpResult {
    let (mut began, name) = (Instant::now(), uri.path().trim_start_matches("/v1/").to_owned());
    let method = name.parse::<Method>().ok();
    // An oversized result must still arrive, so that the outcome is recorded.
    let limit = if method == Some(Method::CallFinish) { MESSAGE_BYTES } else { ORDINARY_BYTES };
    let result = async {
        let parse = move |bytes: &[u8]| Envelope::parse(&name, parse_json::<&RawValue>(bytes)?);
        let (envelope, room) = service.bodies.read(body, limit, parse).await?;
        let mut envelope = service.authorize(&token, envelope)?;
        let read = ExactRead::of(&envelope.request, token.role.may_reveal());
        let Some(wait) = Wait::take_from(&mut envelope.request) else {
            let (read, answer) = service.perform(envelope, read, room).await?;
            service.read_log.note(&token, read);
            return answer;
        };
        let result = service.long_poll(envelope, wait, room).await;
        service.read_log.note(&token, read.answered(&result));
        // The time that its caller asked to wait says nothing about the service's speed.
        began = Instant::now();
        let reply = result?;
        service.metrics.replied(&reply);
        Ok(encode(&reply))
    };
    let has_written = method.is_some_and(|method| !method.access().only_reads());
    let result = result.await.and_then(|json| service.answers.respond(json, has_written));
    service.metrics.answered(method.map_or("unknown", Into::into), result.as_ref().err(), began);
    Ok(result?)
}

pub async fn batch(State(service): Shared, Caller(token): Caller, body: Body) -> HttpResult {
    let began = Instant::now();
    let result = service.perform_batch(&token, body, began).await;
    let result = result.and_then(|answers| service.answers.respond(encode(&BatchAnswers { answers }), true));
    service.metrics.answered("batch", result.as_ref().err(), began);
    Ok(result?)
}

fn parse_batch(bytes: &[u8]) -> Result<Vec<Result<Envelope>>> {
    let Batch { requests } =
        parse_json(bytes).map_err(|error| error.hint(r#"send {"requests": [{"method": …, "params": …}, …]}"#))?;
    if !(1..=BATCH_REQUESTS).contains(&requests.len()) {
        return Err(Error::invalid(format!("a batch holds 1 to {BATCH_REQUESTS} requests")));
    }
    let parse = |method: &str, params: &Json| {
        let envelope = Envelope::parse(method, params.read()?)?;
        let may_join = envelope.request.method().access().may_share_commit() && Wait::of(&envelope.request).is_none();
        let alone = || Error::invalid(format!("{method} cannot be part of a batch")).hint("send it by itself");
        may_join.then_some(envelope).ok_or_else(alone)
    };
    Ok(requests.iter().map(|request| parse(&request.method, &request.params)).collect())
}

impl Service {
    /// Checks the caller's role, and adds what only the service may say.
    fn authorize(&self, token: &Token, mut envelope: Envelope) -> Result<Envelope> {
        permit::request(token, &envelope.request)?;
        let policy = match envelope.request.method() {
            method if method.follows_policy() => self.policy.rules()?,
            method if method.consults_policy() => self.policy.rules().unwrap_or_default(),
            _ => Arc::default(),
        };
        envelope.context.authority = Authority {
            sees: Some(ledger_client::process::liveness),
            policy,
            actor: Some(token.name.clone()),
            principal: token.principal(),
            restricted: !token.role.has(Permission::Operate),
        };
        if let Request::RunStart(start) = &mut envelope.request {
            // Even one that names its owner: other machines cannot see that process die.
            start.lease_s.get_or_insert(LEASE_SECONDS);
        }
        Ok(envelope)
    }

    /// What the read log is to say, and the result as JSON.
    async fn perform(
        &self,
        envelope: Envelope,
        read: ExactRead,
        room: Room,
    ) -> Result<(Option<LoggedRead>, Result<Vec<u8>>)> {
        let answer = |result: Result<Reply>| (read.answered(&result), result.map(|reply| encode(&reply)));
        let (dispatcher, access) = (&self.dispatcher, envelope.request.method().access());
        if access.may_share_commit() {
            let reply = dispatcher.in_time(dispatcher.write(vec![envelope], room)).await?.remove(0);
            reply.iter().for_each(|reply| self.metrics.replied(reply));
            self.health.note(&reply);
            return Ok(answer(reply));
        }
        let work = move |engine: &ledger_engine::database::Engine| {
            let _held = room;
            Ok(answer(engine.send(&[envelope]).remove(0)))
        };
        match access {
            // Erasing takes as long as there is to erase.
            Access::Administer => dispatcher.run(Lane::Write, work).await,
            _ => dispatcher.in_time(dispatcher.run(Lane::Read, work)).await,
        }
    }

    /// Answers from the first request on, and ends with the first that is not admitted.
    async fn perform_batch(&self, token: &Token, body: Body, began: Instant) -> Result<Vec<BatchAnswer>> {
        let (parsed, room) = self.bodies.read(body, ORDINARY_BYTES, parse_batch).await?;
        let mut refusal = None;
        let admitted = parsed.into_iter().map(|envelope| self.authorize(token, envelope?));
        let envelopes: Vec<_> = admitted.map_while(|one| one.map_err(|error| refusal = Some(error)).ok()).collect();
        let methods: Vec<Method> = envelopes.iter().map(|envelope| envelope.request.method()).collect();
        let reads = Vec::from_iter(envelopes.iter().map(|one| ExactRead::of(&one.request, token.role.may_reveal())));
        let mut replies = Vec::new();
        if !envelopes.is_empty() {
            replies = self.dispatcher.in_time(self.dispatcher.write(envelopes, room)).await?;
        }
        for ((method, read), reply) in methods.iter().zip(reads).zip(&replies) {
            self.read_log.note(token, read.answered(reply));
            self.metrics.answered(method.into(), reply.as_ref().err(), began);
            reply.iter().for_each(|reply| self.metrics.replied(reply));
            self.health.note(reply);
        }
        if replies.len() == methods.len() {
            replies.extend(refusal.map(Err));
        }
        let answer =
            |reply: Result<_>| reply.map_or_else(BatchAnswer::Error, |it| BatchAnswer::Result(Json::plain(&it)));
        Ok(replies.into_iter().map(answer).collect())
    }
}
