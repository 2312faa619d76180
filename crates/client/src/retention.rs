//! Prunes by the policy's `[retention]`.

use std::time::{Duration, SystemTime};

use super::{Client, PolicyFile};
use ledger_core::Result;
use ledger_core::error::Doing;
use ledger_core::protocol::{Context, JobList, JobPrune, Paged};
use ledger_engine::database::Backend;

/// A pass looks at every job, so it is made this many times in the period, and at least once a day.
const PASSES_PER_PERIOD: f64 = 24.0;
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// Makes a pass if one is due since `last`, and returns whether it was. `goes_on` is asked before each job.
pub fn prune_if_due(
    backend: &(dyn Backend + 'static),
    policy: &PolicyFile,
    last: Option<SystemTime>,
    mut goes_on: impl FnMut() -> bool,
) -> Result<bool> {
    let Some(retention) = policy.retention()? else { return Ok(false) };
    let seconds = retention.older_than.seconds();
    let pause = LONGEST_PAUSE.min(Duration::from_secs_f64(seconds / PASSES_PER_PERIOD));
    if last.is_some_and(|last| last.elapsed().is_ok_and(|elapsed| elapsed < pause)) {
        return Ok(false);
    }
    let before = ledger_engine::clock::now().plus_seconds(-seconds);
    let mut context = Context::default();
    context.client.actor = Some("retention".to_owned());
    context.authority.sees = Some(crate::process::liveness);
    for page in JobList::default().pages(|op| backend.ask(op)) {
        for line in page?.jobs.into_iter().take_while(|_| goes_on()) {
            backend.ask_with(JobPrune { job: line.job, before, dry_run: false }, context.clone())?;
        }
    }
    Ok(true)
}

impl Client {
    /// A service prunes by its own policy, so its clients do not.
    pub fn apply_retention(&self) -> Result<()> {
        let Some(home) = self.home.as_ref().filter(|_| !self.backend.resends()) else { return Ok(()) };
        let stamp = home.path().join(format!("retention-{}", self.ledger_id.short()));
        let last = stamp.metadata().and_then(|stamp| stamp.modified()).ok();
        if prune_if_due(&*self.backend, &self.policy, last, || true)? {
            home.ensure()?;
            std::fs::write(&stamp, "").doing("writing", &stamp)?;
            self.remove_erased_reports()?;
        }
        Ok(())
    }
}
