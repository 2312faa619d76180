//! Stores a notice with the event of each hold and of each run's end.

use super::OpenJob;
use crate::store::StoredNotice;
use ledger_core::Result;
use ledger_core::model::*;
use ledger_core::rules::notice;
use ledger_core::rules::recovery::is_hold;

impl OpenJob<'_> {
    /// `before` is how the call was stored until its latest event.
    pub(super) fn track_hold(&mut self, call: &Call, before: Option<(CallStatus, Effect)>) -> Result<()> {
        let held_as = |(status, effect)| is_hold(status, effect).then_some(status);
        let (job, status) = (self.job.id, held_as((call.status(), call.effect)));
        if status == before.and_then(held_as) {
            return Ok(());
        }
        if status.is_none() {
            return self.store.remove_hold(job, &call.key);
        }
        // A resume drops a diverged call and then asks for it again. To a person that is still the same hold.
        if call.state.diverged().is_some() && self.store.is_hold_withdrawn(job, &call.key)? {
            return self.store.set_hold_status(job, &call.key, status);
        }
        self.store.save_hold(job, call, call.last_event, self.now)?;
        self.store.add_notice(&StoredNotice { job, event: call.last_event, kind: NoticeKind::Hold, at: self.now })
    }

    /// A bundle brings its calls without the list of holds.
    pub(super) fn track_imported_holds(&mut self) -> Result<()> {
        for call in self.unfinished_calls()? {
            self.track_hold(&call, None)?;
        }
        Ok(())
    }

    pub(super) fn announce_end(&mut self, event: EventNo) -> Result<()> {
        if self.run.previous_run_id.is_some() {
            self.store.remove_withdrawn_holds(self.job.id)?;
        }
        self.store.add_notice(&StoredNotice { job: self.job.id, event, kind: notice::kind_of(&self.run), at: self.now })
    }
}
