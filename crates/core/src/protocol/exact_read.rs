//! Which answers hold exact values, so that a service logs who was given them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::permission::reveals;
use super::{Access, Begun, Method, Reply, Request};
use crate::json::tokens::{as_text, member};
use crate::model::Need;
use crate::render::text::one_line;
use crate::{Json, Result};

/// Of the jobs that one search has shown.
const JOBS_NAMED: usize = 50;

/// What is known of a request before it is answered. It holds names and ids, and no value.
pub struct ExactRead {
    method: Method,
    /// Any answer is one, but a refusal.
    is_certain: bool,
    names: Vec<(&'static str, String)>,
}

/// One line of the log, but for who and when.
#[derive(Serialize)]
pub struct LoggedRead {
    method: &'static str,
    #[serde(flatten)]
    names: std::collections::BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    jobs: BTreeSet<String>,
    /// One of many that a resume makes, for which one line stands.
    #[serde(skip)]
    pub is_replay: bool,
}

impl ExactRead {
    /// An operator's search by text looks into exact values, even if it shows none.
    pub fn of(request: &Request, may_reveal: bool) -> Self {
        let searches = match request {
            Request::CallQuery(op) => op.text.is_some(),
            Request::CallTotals(op) => op.filter.text.is_some(),
            _ => false,
        };
        let method = request.method();
        let is_certain = reveals(request)
            || searches && may_reveal
            || method == Method::JobClaim
            || method.access() == Access::ReadExact && method != Method::CallFind;
        let names = match (request, request.run_id()) {
            (_, Some(run_id)) => vec![("run_id", run_id.to_owned())],
            (Request::RunStart(op), _) => vec![("job", op.job.clone())],
            (Request::RunPreview(op), _) => vec![("job", op.start.job.clone())],
            _ if is_certain => {
                let params = Json::plain(request);
                let named = |name| Some((name, one_line(&as_text(member(params.text(), name)?)?, 200)));
                ["job", "run_id", "idempotency_key", "checkpoint_id"].into_iter().filter_map(named).collect()
            }
            _ => Vec::new(),
        };
        Self { method, is_certain, names }
    }

    /// `None` if the answer holds no exact value.
    pub fn answered(self, answer: &Result<Reply>) -> Option<LoggedRead> {
        let is_replay = match answer {
            Ok(Reply::CallBegin(begun)) => matches!(**begun, Begun::Replay(_)),
            Ok(Reply::ModelBegin(begun)) => begun.recorded.is_some(),
            Ok(Reply::BlobGet(_)) => true,
            _ => false,
        };
        let (is_exact, jobs): (bool, Vec<&String>) = match answer {
            Err(error) => (error.needs.iter().any(|need| matches!(need, Need::Probe { .. })), Vec::new()),
            Ok(Reply::RunStart(started)) => (started.retry_count > 0 || started.previous_run_id.is_some(), Vec::new()),
            Ok(Reply::CallFind(found)) => (matches!(found.verdict, Some(Begun::Replay(_))), found.job.iter().collect()),
            Ok(_) if !self.is_certain => (is_replay, Vec::new()),
            Ok(Reply::CallQuery(page)) => (true, page.calls.iter().map(|call| &call.job).collect()),
            Ok(Reply::DecisionQuery(page)) => (true, page.decisions.iter().map(|line| &line.job).collect()),
            Ok(Reply::CallGet(history)) => (true, vec![&history.call.job]),
            Ok(Reply::JobCharter(stored)) => (true, vec![&stored.run.job]),
            Ok(Reply::JobClaim(claimed)) => (true, vec![&claimed.run.job]),
            Ok(_) => (true, Vec::new()),
        };
        let jobs = BTreeSet::from_iter(jobs).into_iter().take(JOBS_NAMED).cloned().collect();
        is_exact.then(|| LoggedRead {
            method: self.method.into(),
            names: self.names.into_iter().collect(),
            jobs,
            is_replay,
        })
    }
}

impl LoggedRead {
    /// For a bundle or a backup, which are not in the table of operations.
    pub fn of_copy(method: &'static str, job: Option<String>) -> Self {
        let names = job.map(|job| ("job", job)).into_iter().collect();
        Self { method, names, jobs: BTreeSet::new(), is_replay: false }
    }
}
