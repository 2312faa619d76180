//! The reads that a request will probably make, so that a driver can fetch them in one round trip.
//!
//! A mistake here cannot change an answer. A prefetched row is used only for the very lookup that fetched it,
//! and any other read goes to the server. tests/postgres/round_trips.rs counts what that costs.

use super::concerns::{self, SURVEYS};
use super::open_job::answer_id;
use super::scan::{self, FIRST_BATCH, SCANS};
use super::{begin, check_name};
use crate::store::{CallList, ListKind, Lookup};
use ledger_core::identity;
use ledger_core::model::*;
use ledger_core::policy::{Subject, Terms};
use ledger_core::protocol::{CallBegin, CallFinish, Context, Envelope, Request};
use ledger_core::render::messages::COUNTED_CALLS;
use ledger_core::rules::concern::Concern;
use ledger_core::rules::divergence::Family;
use ledger_core::rules::judge;
use ledger_core::rules::verdict::{self, Matching};

/// What the lookups need to know about a run. It seldom changes while the run lives.
pub struct RunScope {
    job: JobId,
    run: RunNo,
    lineage: String,
    style: Style,
    /// Where a search of earlier calls starts. `None` if the run has seen them all.
    scan_start: Option<CallNo>,
    opens_turn: bool,
}

impl RunScope {
    pub fn new(job: &Job, run: &Run) -> Self {
        let lineage = &job.state.lineage;
        Self {
            job: job.id,
            run: run.no,
            lineage: lineage.id.clone(),
            style: run.style,
            scan_start: (!run.sees_all).then(|| scan::start(lineage, run, run.style)),
            opens_turn: run.opens_turn(),
        }
    }
}

#[derive(Default)]
struct Reads(Vec<Lookup<'static>>);

impl Reads {
    fn add(&mut self, lookup: Lookup) {
        self.0.push(lookup.to_static());
    }
}

/// The reads of a request that names a run, beside the lock of its job.
pub fn declared(envelope: &Envelope, scope: &RunScope) -> Vec<Lookup<'static>> {
    let mut reads = Reads::default();
    reads.add(Lookup::run(scope.job, scope.run));
    if let Some(id) = envelope.context.request_id.as_ref().filter(|id| check_name("request_id", id).is_ok()) {
        reads.add(Lookup::answer(scope.job, &answer_id(id, envelope.request.method())));
    }
    match &envelope.request {
        Request::CallBegin(op) if begin::check(op).is_ok() => of_begin(op, &envelope.context, scope, &mut reads),
        Request::CallFinish(op) => of_finish(op, scope, &mut reads),
        Request::CallAttach(op) => reads.add(Lookup::call_by_key(scope.job, &op.idempotency_key)),
        _ => {}
    }
    reads.0
}

fn of_begin(op: &CallBegin, context: &Context, scope: &RunScope, reads: &mut Reads) {
    let job = scope.job;
    let subject = Subject::new(&op.tool, op.args.text(), op.exec);
    let terms = Terms::of(&subject, &context.policies(), op.effect);
    let whole_fingerprint = begin::fingerprint(op, &terms, &scope.lineage);
    let fingerprint = whole_fingerprint.shortened();
    reads.add(Lookup::narrowing(job, &op.tool));
    reads.add(Lookup::twins(job, &fingerprint));
    reads.add(Lookup::call_by_key(job, &identity::key(whole_fingerprint, 0)));
    if let Some(key) = begin::shared_key(op, &terms) {
        reads.add(Lookup::locked_shared_key(&key));
        reads.add(Lookup::tenants());
    }
    if let Some(parent) = &op.parent {
        reads.add(Lookup::call_by_key(job, parent));
    }

    // The rest is for a resumed run, whose begin may mean an earlier call or resemble one.
    let Some(scan_start) = scope.scan_start else { return };
    let style = op.style.unwrap_or(scope.style);
    let is_write = terms.effect().is_write();
    if let Some(origin) = &op.origin {
        reads.add(Lookup::origins(job, &identity::origin(&scope.lineage, &op.tool, origin)));
    }
    if let Matching::Unique = verdict::matching(op.key.is_some(), terms.effect(), style) {
        reads.add(Lookup::unfinished_twins(job, &fingerprint, RunNo::NONE));
        reads.add(Lookup::finished_twins(job, &fingerprint, CallNo::NONE, usize::MAX));
    } else {
        reads.add(Lookup::unfinished_twins(job, &fingerprint, scope.run));
        reads.add(Lookup::bookmark(job, SCANS, &scan::name_for_twins(&fingerprint, is_write, style)));
        reads.add(Lookup::finished_twins(job, &fingerprint, scan_start, FIRST_BATCH));
    }
    if is_write && op.key.is_none() {
        let program = subject.command.as_ref().map(|command| command.program());
        let inner_programs = &identity::inner_programs(&scope.lineage, &subject, op.exec);
        let (concern, limit) = match style {
            Style::Replay if !scope.opens_turn => (Concern::Unclaimed, 1),
            _ => (Concern::Unseen(style), COUNTED_CALLS),
        };
        reads.add(Lookup::bookmark(job, SURVEYS, &concern.name()));
        for name in concern.lists_for(&Family { tool: &op.tool, program, inner_programs }, None) {
            let list = CallList { job, kind: ListKind::Concerns, name };
            reads.add(Lookup::listed_calls(&list, concerns::order_of(concern), None, limit));
        }
    }
}

fn of_finish(op: &CallFinish, scope: &RunScope, reads: &mut Reads) {
    let Some(key) = &op.idempotency_key else { return };
    reads.add(Lookup::call_by_key(scope.job, key));
    if op.observed.as_ref().is_some_and(|seen| !judge::is_success(seen)) {
        reads.add(Lookup::args_event(scope.job, key));
    }
}
