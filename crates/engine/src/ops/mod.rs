//! The operations. Each loads, decides and saves inside a transaction that it is handed.

mod answer;
mod begin;
mod blobs;
pub mod bundle;
mod checkpoint;
mod concerns;
mod decisions;
mod delivery;
mod divergence;
mod erase;
mod eraser;
mod evidence;
pub mod feed;
mod filters;
mod find;
mod finish;
pub mod gauges;
mod history;
mod inspect;
mod job_list;
mod ledger_tools;
mod lingering;
mod matching;
mod model;
mod nearest;
mod notices;
mod open_job;
mod outlook;
mod outputs;
mod paging;
mod past;
mod payloads;
mod preview;
mod prune;
mod query;
#[cfg(feature = "postgres")]
pub(crate) mod reads;
mod recall;
mod reconcile;
mod recovery;
mod replay;
mod reports;
mod resolve;
mod run;
mod scan;
mod scroll;
mod secrets;
mod shared_keys;
mod standing;
mod start;
mod summary;
mod text_search;
mod totals;
mod transcript;
mod verify;
mod views;
mod warnings;

use evidence::EvidenceLookup;
use open_job::{OpenJob, Target, Transaction};
use paging::{bad_cursor, page_size, parse_cursor};

use crate::store::Store;
use ledger_core::limits::{ARGUMENT_DEPTH, NAME_BYTES, TEXT_BYTES, VALUE_BYTES};
use ledger_core::protocol::{Envelope, Reply, Request, ToolDefinitions, Versions};
use ledger_core::{Code, Error, Json, Result};

/// Runs the operation. On an error the caller must roll back.
pub fn apply(envelope: &Envelope, mut store: Store) -> Result<Reply> {
    let context = &envelope.context;
    check_name_if_given("request_id", context.request_id.as_ref())?;
    check_label("client.actor", context.client.actor.as_ref())?;
    let method = envelope.request.method();
    if !context.authority.principal.is_owner() && !method.serves_tenants() {
        return Err(Error::new(Code::Forbidden, format!("a token that is tied to jobs may not call {method}"))
            .hint("it concerns the whole ledger, so it needs a token without `--jobs`"));
    }
    let mut store = store.acting_for(&context.authority.principal);
    let evidence = EvidenceLookup::new(context);
    let result =
        dispatch(&envelope.request, &mut Transaction { store: store.reborrow(), context, evidence: &evidence });
    evidence.into_needs().map_or(result, Err)
}

fn dispatch(request: &Request, tx: &mut Transaction) -> Result<Reply> {
    Ok(match request {
        Request::RunStart(op) => Reply::RunStart(start::run_start(op, tx)?.into()),
        Request::RunPreview(op) => Reply::RunPreview(preview::run_preview(op, tx)?.into()),
        Request::RunUpdate(op) => Reply::RunUpdate(run::run_update(op, tx)?.into()),
        Request::RunCheckpoint(op) => Reply::RunCheckpoint(checkpoint::run_checkpoint(op, tx)?.into()),
        Request::RunInterrupt(op) => Reply::RunInterrupt(run::run_interrupt(op, tx)?.into()),
        Request::RunReconcile(op) => Reply::RunReconcile(reconcile::run_reconcile(op, tx)?.into()),
        Request::RunEnd(op) => Reply::RunEnd(run::run_end(op, tx)?.into()),
        Request::CallBegin(op) => Reply::CallBegin(begin::call_begin(op, tx)?.into()),
        Request::CallFind(op) => Reply::CallFind(find::call_find(op, tx)?.into()),
        Request::CallAttach(op) => Reply::CallAttach(finish::call_attach(op, tx)?.into()),
        Request::CallFinish(op) => Reply::CallFinish(finish::call_finish(op, tx)?.into()),
        Request::CallRelease(op) => Reply::CallRelease(resolve::call_release(op, tx)?.into()),
        Request::CallResolve(op) => Reply::CallResolve(resolve::call_resolve(op, tx)?.into()),
        Request::CallQuery(op) => Reply::CallQuery(query::call_query(op, tx)?.into()),
        Request::CallTotals(op) => Reply::CallTotals(totals::call_totals(op, tx)?.into()),
        Request::DecisionQuery(op) => Reply::DecisionQuery(decisions::decision_query(op, tx)?.into()),
        Request::CallGet(op) => Reply::CallGet(history::call_get(op, tx)?.into()),
        Request::CallRedact(op) => Reply::CallRedact(erase::call_redact(op, tx)?.into()),
        Request::CallRecall(op) => Reply::CallRecall(recall::call_recall(op, tx)?.into()),
        Request::CallForget(op) => Reply::CallForget(recall::call_forget(op, tx)?.into()),
        Request::ModelBegin(op) => Reply::ModelBegin(model::model_begin(op, tx)?.into()),
        Request::ModelFinish(op) => Reply::ModelFinish(model::model_finish(op, tx)?.into()),
        Request::ToolsList(_) => {
            Reply::ToolsList(ToolDefinitions { tools: ledger_core::render::ledger_tools::definitions() }.into())
        }
        Request::ToolsCall(op) => Reply::ToolsCall(ledger_tools::tools_call(op, tx)?.into()),
        Request::CallWait(op) => Reply::CallWait(recovery::call_wait(op, tx)?.into()),
        Request::JobRecoverable(op) => Reply::JobRecoverable(recovery::job_recoverable(op, tx)?.into()),
        Request::JobOutlook(op) => Reply::JobOutlook(outlook::job_outlook(op, tx)?.into()),
        Request::JobClaim(op) => Reply::JobClaim(recovery::job_claim(op, tx)?.into()),
        Request::LedgerSweep(op) => Reply::LedgerSweep(recovery::ledger_sweep(op, tx)?.into()),
        Request::EventsFollow(op) => Reply::EventsFollow(feed::events_follow(op, tx)?.into()),
        Request::NoticeLease(op) => Reply::NoticeLease(delivery::notice_lease(op, tx)?.into()),
        Request::NoticeSettle(op) => Reply::NoticeSettle(delivery::notice_settle(op, tx)?.into()),
        Request::JobList(op) => Reply::JobList(job_list::job_list(op, tx)?.into()),
        Request::JobGet(op) => Reply::JobGet(inspect::job_get(op, tx)?.into()),
        Request::JobEvents(op) => Reply::JobEvents(inspect::job_events(op, tx)?.into()),
        Request::JobPacket(op) => Reply::JobPacket(reports::job_packet(op, tx)?.into()),
        Request::JobSummary(op) => Reply::JobSummary(summary::job_summary(op, tx)?.into()),
        Request::JobReceipts(op) => Reply::JobReceipts(summary::job_receipts(op, tx)?.into()),
        Request::RunEarlier(op) => Reply::RunEarlier(past::run_earlier(op, tx)?.into()),
        Request::JobCharter(op) => Reply::JobCharter(inspect::job_charter(op, tx)?.into()),
        Request::JobPrune(op) => Reply::JobPrune(prune::job_prune(op, tx)?.into()),
        Request::TranscriptRepair(op) => Reply::TranscriptRepair(transcript::transcript_repair(op, tx)?.into()),
        Request::CheckpointList(op) => Reply::CheckpointList(checkpoint::checkpoint_list(op, tx)?.into()),
        Request::CheckpointGet(op) => Reply::CheckpointGet(checkpoint::checkpoint_get(op, tx)?.into()),
        Request::CheckpointPrune(op) => Reply::CheckpointPrune(checkpoint::checkpoint_prune(op, tx)?.into()),
        Request::BlobPut(op) => Reply::BlobPut(blobs::blob_put(op, tx)?.into()),
        Request::BlobGet(op) => Reply::BlobGet(blobs::blob_get(op, tx)?.into()),
        Request::LedgerHello(_) => Reply::LedgerHello(Versions::own(tx.store.is_encrypted()).into()),
        Request::LedgerErase(op) => Reply::LedgerErase(erase::ledger_erase(op, tx)?.into()),
        Request::LedgerErasures(op) => Reply::LedgerErasures(erase::ledger_erasures(op, tx)?.into()),
        Request::LedgerVerify(op) => Reply::LedgerVerify(verify::ledger_verify(op, tx)?.into()),
    })
}

fn check_name_if_given(member: &str, name: Option<&String>) -> Result<()> {
    name.map_or(Ok(()), |name| check_name(member, name))
}

/// Names are printed everywhere, so they hold nothing that could drive a terminal.
fn check_name(member: &str, name: &str) -> Result<()> {
    check_size(member, name, NAME_BYTES)?;
    if name.trim().is_empty() || name.chars().any(char::is_control) {
        return Err(Error::invalid(format!("`{member}` must not be empty or hold control characters")));
    }
    Ok(())
}

/// A name to look up. PostgreSQL takes no NUL, so it becomes another character that no name holds.
fn sought(name: &str) -> String {
    name.replace('\0', "\u{1}")
}

fn check_lease(lease_s: Option<f64>) -> Result<()> {
    if lease_s.is_some_and(|seconds| !(0.001..=604_800.0).contains(&seconds)) {
        return Err(Error::invalid("`lease_s` must be above 0 and at most 604800 (a week)"));
    }
    Ok(())
}

fn check_label(member: &str, label: Option<&String>) -> Result<()> {
    label.map_or(Ok(()), |label| check_size(member, label, NAME_BYTES))
}

fn check_text(member: &str, text: Option<&String>) -> Result<()> {
    text.map_or(Ok(()), |text| check_size(member, text, TEXT_BYTES))
}

fn check_size(member: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() > limit {
        return Err(Error::new(
            Code::TooLarge,
            format!("`{member}` is {} bytes long; the limit is {limit}", text.len()),
        )
        .hint("keep large data in a file and pass its path or digest"));
    }
    Ok(())
}

/// For a value whose canonical form is needed.
fn check_value(member: &str, value: &Json) -> Result<()> {
    check_size(member, value.text(), VALUE_BYTES)?;
    if ledger_core::json::tokens::depth(value.text()) > ARGUMENT_DEPTH {
        return Err(Error::new(Code::TooLarge, format!("`{member}` is nested more than {ARGUMENT_DEPTH} levels deep"))
            .hint("flatten it, or pass it as a string"));
    }
    Ok(())
}
