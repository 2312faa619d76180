//! `job.list`.

use super::filters::Window;
use super::scroll::Scroll;
use super::{OpenJob, Target, Transaction, page_size, parse_cursor};
use crate::store::{JobFilter, Jobs, Order, Stamp};
use ledger_core::Result;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::text::needle;

/// Where few jobs fit, each further fetch takes more of them, up to this.
const MOST_JOBS_PER_FETCH: usize = 16_384;

/// One page in the making.
struct Listing<'a> {
    op: &'a JobList,
    filter: JobFilter<'a>,
    window: Window<'a>,
    needle: String,
    limit: usize,
}

pub(super) fn job_list(op: &JobList, tx: &mut Transaction) -> Result<JobPage> {
    let limit = page_size(op.limit)?;
    let needle = needle(op.text.as_deref().unwrap_or(""));
    let window = Window::new(tx, op.since.as_ref(), None, op.actor.as_ref())?;
    let which = match op.status {
        Some(RunStatus::Running) => Jobs::Running,
        _ if op.needs_person => Jobs::Unsettled,
        _ => Jobs::All,
    };
    let prefix = op.prefix.as_deref().map(super::sought);
    let filter = JobFilter { which, name_prefix: prefix.as_deref(), ..tx.job_filter(&op.labels, window)? };
    let listing = Listing { op, filter, window, needle, limit };
    if op.by_update { listing.by_update(tx) } else { listing.by_creation(tx) }
}

impl Listing<'_> {
    /// Whether the job's row leaves it possible that it fits.
    fn may_fit(&self, job: &Job) -> bool {
        job.name.to_lowercase().contains(&self.needle)
            && (job.status == RunStatus::Running || self.op.status.is_none_or(|status| status == job.status))
    }

    fn by_creation(&self, tx: &mut Transaction) -> Result<JobPage> {
        let mut filter = JobFilter { last: parse_cursor(self.op.cursor.as_ref())?.map(JobId), ..self.filter.clone() };
        let (mut page, mut wanted) = (JobPage::default(), self.limit.max(64) + 1);
        loop {
            let jobs = tx.store.find_jobs(&filter, Order::NewestFirst, wanted)?;
            filter.last = jobs.last().filter(|_| jobs.len() == wanted).map(|last| JobId(last.id.0 - 1));
            wanted = (wanted * 8).min(MOST_JOBS_PER_FETCH);
            for job in jobs.into_iter().filter(|job| self.may_fit(job)) {
                let mut open = tx.view(job)?;
                let Some(line) = line_if_it_fits(self.op, &mut open, self.window)? else { continue };
                if page.jobs.len() == self.limit {
                    page.next_cursor = Some(open.job.id.0.to_string());
                    return Ok(page);
                }
                page.jobs.push(line);
            }
            if filter.last.is_none() {
                return Ok(page);
            }
        }
    }

    fn by_update(&self, tx: &mut Transaction) -> Result<JobPage> {
        let (without_cursor, mut page) = (JobList { cursor: None, ..self.op.clone() }, JobPage::default());
        let mut scroll =
            Scroll::new(tx.context, &without_cursor, self.op.cursor.as_deref(), Order::NewestFirst, self.limit)?;
        loop {
            let hits = scroll.next(|past, wanted| {
                let stamps = self.latest_updates(tx, past, wanted)?;
                let is_last = stamps.len() < wanted;
                Ok((stamps.into_iter().map(|stamp| (stamp, None)).collect(), is_last))
            })?;
            if hits.is_empty() {
                return Ok(page);
            }
            for (stamp, _) in hits {
                let mut open = tx.view_of(Target::Id(stamp.job))?;
                if let Some(line) = line_if_it_fits(self.op, &mut open, self.window)? {
                    if page.jobs.len() == self.limit {
                        page.next_cursor = scroll.pause();
                        return Ok(page);
                    }
                    page.jobs.push(line);
                }
                scroll.pass(stamp);
            }
        }
    }

    /// Those of the next jobs that may fit; fewer than `wanted` only at the end.
    fn latest_updates(&self, tx: &mut Transaction, past: Option<Stamp>, wanted: usize) -> Result<Vec<Stamp>> {
        let (mut stamps, mut past, mut fetch) = (Vec::new(), past, wanted.min(MOST_JOBS_PER_FETCH));
        loop {
            let jobs = tx.store.jobs_by_update(&self.filter, past, fetch)?;
            let stamp = |job: &Job| Stamp { at: job.updated_at, job: job.id, event: EventNo::NONE };
            stamps.extend(jobs.iter().filter(|job| self.may_fit(job)).map(stamp).take(wanted - stamps.len()));
            if stamps.len() == wanted || jobs.len() < fetch {
                return Ok(stamps);
            }
            (past, fetch) = (jobs.last().map(stamp), (fetch * 8).min(MOST_JOBS_PER_FETCH));
        }
    }
}

fn line_if_it_fits(op: &JobList, open: &mut OpenJob, window: Window) -> Result<Option<JobLine>> {
    let status = open.run_status(&open.run);
    if op.status.is_some_and(|wanted| wanted != status) || !was_started_by(open, window)? {
        return Ok(None);
    }
    let counts = open.counts()?;
    if op.needs_person && counts.in_doubt == 0 && counts.awaiting_approval == 0 {
        return Ok(None);
    }
    Ok(Some(JobLine {
        job: open.job.name.clone(),
        status,
        runs: open.job.state.runs.0,
        counts,
        updated_at: open.job.updated_at,
        heard_at: open.heard_at()?,
        labels: open.label_view(op.reveal)?,
    }))
}

fn was_started_by(open: &mut OpenJob, window: Window) -> Result<bool> {
    if window.actor.is_none() {
        return Ok(true);
    }
    for run in open.store.runs_between(open.job.id, RunNo::FIRST, open.run.no)? {
        if window.holds(run.ended_at.unwrap_or(open.job.updated_at))
            && open.starter_of(&run)?.is_some_and(|actor| window.admits(&actor))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
