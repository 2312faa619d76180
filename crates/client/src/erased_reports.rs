//! Removes this machine's report files of the jobs from which something was erased, wherever that was done.

use std::time::{Duration, Instant};

use super::{Client, PrivateFile};
use ledger_core::Result;
use ledger_core::protocol::{Access, LedgerErasures, Method, Request};

/// How often a process that stays connected looks.
const INTERVAL: Duration = Duration::from_secs(60);

impl Client {
    /// The requests of a run are the many, and stay as fast as they are.
    pub(crate) fn follow_erasures(&self, request: &Request, succeeded: bool) -> Result<()> {
        let method = request.method();
        if matches!(method, Method::CallRedact | Method::LedgerErase | Method::JobPrune) {
            // It may have failed only at rewriting the file.
            return if succeeded { self.remove_erased_reports() } else { self.remove_erased_reports().or(Ok(())) };
        }
        let is_query = method.access() == Access::Read && !self.serves_one_call;
        if !succeeded || !(method == Method::RunStart || is_query) {
            return Ok(());
        }
        let mut looked_at = self.erasures_looked_at.lock();
        if looked_at.is_none_or(|at| at.elapsed() >= INTERVAL) {
            *looked_at = Some(Instant::now());
            drop(looked_at);
            if let Err(error) = self.remove_erased_reports() {
                tracing::debug!("erased reports were not looked for: {}", error.message);
            }
        }
        Ok(())
    }

    pub(crate) fn remove_erased_reports(&self) -> Result<()> {
        let Some(home) = self.home.as_ref().filter(|home| home.path().exists()) else { return Ok(()) };
        let path = home.path().join(format!("erasures-{}", self.ledger_id.short()));
        let known: Option<i64> = std::fs::read_to_string(&path).ok().and_then(|text| text.parse().ok());
        let mut after = known.or_else(|| home.has_files_of_runs().then_some(0));
        loop {
            let page = self.backend.ask(LedgerErasures { after })?;
            home.forget_runs(&page.redacted_runs, false)?;
            home.forget_runs(&page.pruned_runs, true)?;
            after = Some(page.position);
            if !page.has_more {
                break;
            }
        }
        let Some(position) = after.filter(|&position| position != known.unwrap_or(0)) else { return Ok(()) };
        let mut file = PrivateFile::drafted_in(&home.drafts()?, path)?;
        file.put(&position.to_string())?;
        file.commit()
    }
}
