//! Bundles, backups and checks: work that has no limit on size or time.
//!
//! A stream passes through a private temporary file, so that a slow caller holds no transaction open.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderValue, Uri};
use axum::response::Response;
use axum::routing::post;
use ledger_client::wire::{self, Export, Faults, Import};
use ledger_core::limits::{CHUNK_BYTES, TEXT_BYTES};
use ledger_core::protocol::{Access, Context, LoggedRead};
use ledger_core::{Error, Result};
use ledger_engine::database::{Backend, Chore, Engine};
use ledger_engine::ops::bundle;

use super::auth::Caller;
use super::bodies::parse_json;
use super::dispatch::{Lane, off_thread};
use super::problem::{self, HttpResult};
use super::{Service, Shared, permit};

pub const BUNDLE: &str = "application/octet-stream";
pub const DATABASE: &str = "application/vnd.sqlite3";

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route(wire::EXPORT, post(export))
        .route(wire::IMPORT, post(import))
        .route(wire::BACKUP, post(backup))
        .route(wire::CHECK, post(check))
        .route(wire::COMPACT, post(compact))
}

async fn export(State(service): Shared, Caller(token): Caller, body: Body) -> HttpResult {
    permit::operator_only(&token, "export a job, whose bundle holds its secrets")?;
    let (Export { job }, _room) = service.bodies.read(body, TEXT_BYTES, |bytes| parse_json(bytes)).await?;
    let (principal, read) = (token.principal(), LoggedRead::of_copy("job.export", Some(job.clone())));
    let write = move |engine: &Engine| {
        let mut spool = BufWriter::new(tempfile::tempfile().map_err(spooling)?);
        let head = engine
            .transact(Access::ReadExact, |mut store| bundle::export(store.acting_for(&principal), &job, &mut spool))?;
        Ok((head, spool.into_inner().map_err(|failed| spooling(failed.into_error()))?))
    };
    let (head, spool) = service.dispatcher.run(Lane::Read, write).await?;
    service.read_log.note(&token, Some(read));
    let mut response = download(BUNDLE, spool)?;
    let digest = HeaderValue::try_from(head.head.to_string()).expect("hex digits fit in a header");
    response.headers_mut().insert(wire::HEAD_HEADER, digest);
    response.headers_mut().insert(wire::EVENTS_HEADER, head.events.0.into());
    Ok(response)
}

async fn import(State(service): Shared, Caller(token): Caller, uri: Uri, mut body: Body) -> HttpResult {
    permit::operator_only(&token, "import a job")?;
    permit::untied_only(&token, "import a bundle, which can claim any id and ledger-wide key")?;
    let Query(Import { workspace }) = Query::try_from_uri(&uri).map_err(|cause| Error::invalid(cause.body_text()))?;
    if workspace.contains('\0') {
        return Err(Error::invalid("`workspace` is not a path: it holds a NUL").into());
    }
    let mut spool = tempfile::tempfile().map_err(spooling)?;
    while let Some(piece) = service.bodies.piece(&mut body).await? {
        spool = off_thread(move || spool.write_all(&piece).map(|()| spool).map_err(spooling)).await?;
    }
    spool.rewind().map_err(spooling)?;
    let mut context = Context::default();
    context.authority.actor = Some(token.name.clone());
    let load = move |engine: &Engine| engine.import(&context, &workspace, &mut BufReader::new(spool));
    Ok(problem::json(&service.dispatcher.run(Lane::Write, load).await?))
}

async fn backup(State(service): Shared, Caller(token): Caller) -> HttpResult {
    permit::operator_only(&token, "take a backup, which holds every secret")?;
    permit::untied_only(&token, "take a backup, which holds every job")?;
    let copy = |engine: &Engine| {
        let spool = tempfile::NamedTempFile::new().map_err(spooling)?;
        engine.maintain(&Chore::CopyInto(spool.path().to_owned()))?;
        Ok(spool.into_file())
    };
    let spool = service.dispatcher.run(Lane::Read, copy).await?;
    service.read_log.note(&token, Some(LoggedRead::of_copy("ledger.backup", None)));
    Ok(download(DATABASE, spool)?)
}

async fn check(State(service): Shared, Caller(token): Caller) -> HttpResult {
    let mut faults = service.dispatcher.run(Lane::Read, |engine| engine.maintain(&Chore::Check)).await?;
    if token.tenancy.is_some() && !faults.is_empty() {
        faults = vec!["the database has faults, which a token without `--jobs` can list".to_owned()];
    }
    Ok(problem::json(&Faults { faults }))
}

async fn compact(State(service): Shared, Caller(token): Caller) -> HttpResult {
    permit::operator_only(&token, "compact the ledger")?;
    let faults = service.dispatcher.run(Lane::Write, |engine| engine.maintain(&Chore::Compact)).await?;
    Ok(problem::json(&Faults { faults }))
}

/// Declares its length, by which the caller notices a download that was cut off.
fn download(content_type: &'static str, mut spool: File) -> Result<Response> {
    let length = spool.rewind().and_then(|()| spool.metadata()).map_err(spooling)?.len();
    let pieces = futures_util::stream::try_unfold(spool, |spool| {
        off_thread(move || {
            let mut piece = Vec::new();
            (&spool).take(CHUNK_BYTES as u64).read_to_end(&mut piece).map_err(spooling)?;
            Ok((!piece.is_empty()).then_some((piece, spool)))
        })
    });
    let mut response = problem::typed(content_type, Body::from_stream(pieces));
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    Ok(response)
}

fn spooling(cause: std::io::Error) -> Error {
    Error::io("using a temporary file on the service's machine", cause)
}
