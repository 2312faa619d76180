//! `job.list`.

use super::filters::Window;
use super::{OpenJob, Transaction, bad_cursor, page_size, parse_cursor};
use crate::store::{JobFilter, Jobs, Order};
use ledger_core::Result;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::text::needle;

/// A fetch by update sorts all the jobs, so each further one takes more of them, up to this.
const MOST_JOBS_PER_FETCH: usize = 16_384;

pub(super) fn job_list(op: &JobList, tx: &mut Transaction) -> Result<JobPage> {
    let (limit, mut page) = (page_size(op.limit)?, JobPage::default());
    let needle = needle(op.text.as_deref().unwrap_or(""));
    let window = Window::new(tx, op.since.as_ref(), None, op.actor.as_ref())?;
    let which = match op.status {
        Some(RunStatus::Running) => Jobs::Running,
        _ if op.needs_person => Jobs::Unsettled,
        _ => Jobs::All,
    };
    let prefix = op.prefix.as_deref().map(super::sought);
    let filter = JobFilter { which, name_prefix: prefix.as_deref(), ..tx.job_filter(&op.labels, window)? };
    let (mut from, mut wanted) = (read_cursor(op)?, limit.max(64) + 1);
    loop {
        let jobs = match op.by_update {
            true => tx.store.jobs_by_update(&filter, from, wanted)?,
            false => {
                let older = JobFilter { last: from.map(|(_, id)| id), ..filter.clone() };
                tx.store.find_jobs(&older, Order::NewestFirst, wanted)?
            }
        };
        from = jobs.last().filter(|_| jobs.len() == wanted).map(|last| (last.updated_at, JobId(last.id.0 - 1)));
        wanted = (wanted * 8).min(MOST_JOBS_PER_FETCH);
        for job in jobs
            .into_iter()
            .filter(|job| job.name.to_lowercase().contains(&needle))
            .filter(|job| job.status == RunStatus::Running || op.status.is_none_or(|status| status == job.status))
        {
            let mut open = tx.view(job)?;
            let Some(line) = line_if_it_fits(op, &mut open, window)? else { continue };
            if page.jobs.len() == limit {
                let id = open.job.id.0;
                page.next_cursor =
                    Some(if op.by_update { format!("{}.{id}", line.updated_at.0) } else { id.to_string() });
                return Ok(page);
            }
            page.jobs.push(line);
        }
        if from.is_none() {
            return Ok(page);
        }
    }
}

/// The last change and the id of the page's first job. The order of creation needs only the id.
fn read_cursor(op: &JobList) -> Result<Option<(Time, JobId)>> {
    if !op.by_update {
        return Ok(parse_cursor(op.cursor.as_ref())?.map(|id| (Time::default(), JobId(id))));
    }
    let read = |(at, id): (&str, &str)| Some((Time(at.parse().ok()?), JobId(id.parse().ok()?)));
    op.cursor.as_ref().map(|cursor| cursor.split_once('.').and_then(read).ok_or_else(bad_cursor)).transpose()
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
